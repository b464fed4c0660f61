-- For how many seconds has the most overdue entry been due for trimming?  Under
-- max_entries it fell due when the entry max_entries places later was appended.
SELECT greatest(0, extract(epoch FROM max(now() - e.created_at - coalesce(s.max_age, '0'))))
FROM stream_list() s
JOIN stream_entries e ON e.stream_id = s.stream_id AND e.seq = s.first_seq + coalesce(s.max_entries, 0)
WHERE s.max_entries IS NOT NULL OR s.max_age IS NOT NULL;
