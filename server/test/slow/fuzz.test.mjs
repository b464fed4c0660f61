/* The long runs of ../fuzz.test.mjs, which need PG_STREAMS_FUZZER. */
import "../fuzz.test.mjs";
