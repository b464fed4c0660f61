// java -cp postgresql.jar WithJdbc.java STREAM JDBC_URL: listen, append each type, wake up, read.

import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.HexFormat;
import org.postgresql.PGConnection;

public class WithJdbc {
  public static void main(String[] args) throws SQLException {
    String stream = args[0];
    try (Connection conn = DriverManager.getConnection(args[1])) {
      PGConnection pg = conn.unwrap(PGConnection.class);
      ResultSet channel = run(conn, "SELECT stream_channel(?)", stream);
      channel.next();
      run(conn, "LISTEN " + pg.escapeIdentifier(channel.getString(1)));

      conn.setAutoCommit(false);
      run(conn, "SELECT stream_append(?, ?)", stream, "héllo");
      run(conn, "SELECT stream_append(?, ?::jsonb)", stream, "{\"n\": 1}");
      run(conn, "SELECT stream_append(?, ?)", stream, new byte[] {0, (byte) 0xff});
      run(conn, "SELECT stream_append_batch(?, ?)", stream, new String[] {"a", "b"});
      run(conn, "SELECT stream_append_batch(?, ?::jsonb[])", stream, new String[] {"{\"n\": 2}"});
      run(conn, "SELECT stream_append_batch(?, ?)", stream, new byte[][] {{1}, {2}});
      conn.commit();

      System.out.println("woken for " + pg.getNotifications(0)[0].getParameter());
      ResultSet rows = run(conn, "SELECT * FROM stream_read(?, after => ?)", stream, 0L);
      while (rows.next()) {
        byte[] bytes = rows.getBytes("bytes");
        String payload =
            bytes == null
                ? "text " + rows.getString("data")
                : "bytes " + HexFormat.of().formatHex(bytes);
        System.out.println(rows.getLong("seq") + " " + payload);
      }
    }
  }

  /** The statement and its rows stay open until the connection is closed. */
  static ResultSet run(Connection conn, String sql, Object... params) throws SQLException {
    PreparedStatement statement = conn.prepareStatement(sql);
    for (int i = 0; i < params.length; i++) {
      statement.setObject(i + 1, params[i]);
    }
    statement.execute();
    return statement.getResultSet();
  }
}
