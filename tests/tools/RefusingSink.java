import java.sql.SQLException;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.errors.ConnectException;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;

/** Writes nowhere. It refuses a tombstone, and a negative amount in the words of a database's driver. */
public class RefusingSink extends SinkConnector {
    public String version() { return "1"; }
    public void start(Map<String, String> properties) {}
    public void stop() {}
    public ConfigDef config() { return new ConfigDef(); }
    public Class<? extends Task> taskClass() { return Writer.class; }
    public List<Map<String, String>> taskConfigs(int most) { return List.of(Map.of()); }

    public static class Writer extends SinkTask {
        public String version() { return "1"; }
        public void start(Map<String, String> properties) {}
        public void stop() {}

        public void put(Collection<SinkRecord> records) {
            for (SinkRecord record : records) {
                if (record.value() == null) {
                    context.errantRecordReporter().report(record, new ConnectException("deletes are not enabled"));
                } else if (((Struct) record.value()).getInt32("amount") < 0) {
                    var cause = new SQLException("ERROR: new row violates check constraint \"positive\"\n"
                        + "  Detail: Failing row contains (8, ann@example.org).");
                    var message = "cannot write to jdbc:postgresql://db/sales?user=etl&password=hunter2";
                    context.errantRecordReporter().report(record, new ConnectException(message, cause));
                }
            }
        }
    }
}
