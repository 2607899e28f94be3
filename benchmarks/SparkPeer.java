import static org.apache.spark.sql.avro.functions.from_avro;
import static org.apache.spark.sql.functions.expr;

import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.DriverManager;
import java.util.Properties;
import org.apache.spark.api.java.function.VoidFunction2;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.streaming.Trigger;

/**
 * The peer: Spark Structured Streaming's Kafka source and JDBC writer. It fills only a copy of the rejects table.
 * The JDBC writer cannot upsert, so each micro-batch goes through an unlogged staging table.
 * It prints events a second, leaving out the first micro-batch as warm-up, and its peak memory in kB.
 */
public class SparkPeer {
    static final String COLUMNS = "event_id, job, run_id, batch_id, step, occurred_at, received_at, transformation,"
            + " dataset, source, source_position, record_key, record, raw, error_count, errors, disposition,"
            + " truncated, attributes, key_hash, group_id";
    static long warmAt;
    static long lastAt;
    static long rows;

    public static void main(String[] given) throws Exception {
        String url = given[2] + "&reWriteBatchedInserts=true&stringtype=unspecified";
        SparkSession spark = SparkSession.builder().master("local[*]").config("spark.ui.enabled", "false")
                .config("spark.driver.host", "127.0.0.1").config("spark.driver.bindAddress", "127.0.0.1")
                .config("spark.log.level", "ERROR").getOrCreate();
        Dataset<Row> rejects = spark.readStream().format("kafka").option("kafka.bootstrap.servers", given[0])
                .option("subscribe", given[1]).option("startingOffsets", "earliest")
                .option("maxOffsetsPerTrigger", given[5]).option("kafka.max.poll.records", 5000).load()
                .select(from_avro(expr("substring(value, 11)"), Files.readString(Path.of(given[3]))).as("e"))
                .select("e.*")
                .selectExpr("event_id", "job", "run_id", "batch_id", "step", "occurred_at",
                        "current_timestamp() AS received_at", "transformation", "dataset", "source", "source_position",
                        "to_json(key) AS record_key", "record", "raw", "coalesce(error_count, size(errors)) AS error_count",
                        "to_json(errors) AS errors", "disposition", "truncated", "to_json(attributes) AS attributes",
                        "xxhash64(map_values(key)) AS key_hash",
                        "unhex(md5(concat_ws('|', job, run_id, step, errors[0].code))) AS group_id");

        try (Connection database = DriverManager.getConnection(url)) {
            VoidFunction2<Dataset<Row>, Long> store = (batch, number) -> {
                batch.write().mode("append").option("batchsize", 5000).jdbc(url, "peer_staging", new Properties());
                long added = database.createStatement().executeUpdate("INSERT INTO peer (" + COLUMNS + ") SELECT "
                        + COLUMNS + " FROM peer_staging ON CONFLICT (job, run_id, occurred_at, event_id) DO NOTHING");
                database.createStatement().execute("TRUNCATE peer_staging");
                lastAt = System.nanoTime();
                if (number == 0) {
                    warmAt = lastAt;
                } else {
                    rows += added;
                }
            };
            rejects.writeStream().foreachBatch(store).option("checkpointLocation", given[4])
                    .trigger(Trigger.AvailableNow()).start().awaitTermination();
        }
        String peak = Files.readAllLines(Path.of("/proc/self/status")).stream()
                .filter(line -> line.startsWith("VmHWM")).findFirst().get().replaceAll("\\D", "");
        spark.stop();
        System.out.println(rows * 1e9 / (lastAt - warmAt) + " " + peak);
    }
}
