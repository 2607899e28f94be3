import java.io.File;
import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.sql.SQLException;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Collections;
import java.util.Map;
import java.util.Properties;
import java.util.UUID;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.generic.GenericRecordBuilder;
import org.apache.avro.message.BinaryMessageEncoder;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Reports one run to etl-ledger. It needs avro and kafka-clients, reject.avsc and job_status.avsc.
 *
 * <p>It sends no heartbeats, so a run that is silent for a day is LOST. It has no spool: if Kafka does not take
 * an event, the job goes on, and succeeded() or failed() throws.
 */
public final class EtlLedger {
    private final Schema rejectSchema;
    private final Schema statusSchema;
    private final KafkaProducer<byte[], byte[]> producer;
    private final String job;
    private final String runId = UUID.randomUUID().toString();
    private final AtomicLong events = new AtomicLong();
    private final AtomicLong rejected = new AtomicLong();
    private volatile Exception undelivered;
    private volatile long quietUntil;

    /** Sends STARTED. {@code kafka} holds bootstrap.servers and any security settings. */
    public EtlLedger(Properties kafka, File schemas, String job) throws IOException {
        this.job = job;
        rejectSchema = new Schema.Parser().parse(new File(schemas, "reject.avsc"));
        statusSchema = new Schema.Parser().parse(new File(schemas, "job_status.avsc"));
        Properties config = new Properties();
        config.put("max.block.ms", "10000");
        config.putAll(kafka);
        producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer());
        sendStatus(status("STARTED"));
    }

    /** {@code rowAsJson} is a JSON object. Any other text is kept too, as the row's raw form. */
    public void reject(String step, Map<String, String> key, String rowAsJson, String code, String field, String message) {
        GenericRecord error = new GenericRecordBuilder(rejectSchema.getField("errors").schema().getElementType())
                .set("code", code).set("field", field).set("message", message).build();
        rejected.incrementAndGet();
        send(setting("REJECTS_TOPIC", "etl.rejects"), null, event(rejectSchema).set("step", step).set("key", key)
                .set("record", rowAsJson).set("errors", Collections.singletonList(error)).build());
    }

    public void succeeded(long read, long written) throws IOException {
        end(status("SUCCEEDED").set("rows_read", read).set("rows_written", written));
    }

    /** Drivers quote rows in their messages, so only the message's first line and the stack frames are sent. */
    public void failed(String step, Throwable cause) throws IOException {
        StringWriter trace = new StringWriter();
        for (StackTraceElement frame : cause.getStackTrace()) {
            new PrintWriter(trace, true).println("at " + frame);
        }
        String message = cause.toString().split("\\R", 2)[0];
        String sqlState = cause instanceof SQLException ? ((SQLException) cause).getSQLState() : null;
        sendStatus(status("FAILED").set("step", step).set("message", message));
        end(status("FAILED").set("message", message).set("sql_state", sqlState).set("stack_trace", trace.toString()));
    }

    private void end(GenericRecordBuilder status) throws IOException {
        quietUntil = 0;
        sendStatus(status.set("rows_rejected", rejected.get()));
        producer.close();
        if (undelivered != null) {
            throw new IOException("Kafka did not take every event of " + job, undelivered);
        }
    }

    private GenericRecordBuilder event(Schema schema) {
        return new GenericRecordBuilder(schema).set("event_id", Long.toString(events.incrementAndGet()))
                .set("occurred_at", ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now()))
                .set("job", job).set("run_id", runId);
    }

    private GenericRecordBuilder status(String word) {
        Schema words = statusSchema.getField("status").schema();
        return event(statusSchema).set("status", new GenericData.EnumSymbol(words, word));
    }

    private void sendStatus(GenericRecordBuilder status) {
        send(setting("STATUS_TOPIC", "etl.job-status"), job.getBytes(StandardCharsets.UTF_8), status.build());
    }

    private void send(String topic, byte[] key, GenericRecord event) {
        if (System.currentTimeMillis() < quietUntil) {
            return; // Kafka is out, and each send would block for max.block.ms. The end reports the gap.
        }
        try {
            ByteBuffer encoded = new BinaryMessageEncoder<>(GenericData.get(), event.getSchema()).encode(event);
            byte[] value = new byte[encoded.remaining()];
            encoded.get(value);
            producer.send(new ProducerRecord<>(topic, key, value), (where, error) -> {
                if (error != null) {
                    undelivered = error;
                }
                if (error instanceof org.apache.kafka.common.errors.TimeoutException) {
                    quietUntil = System.currentTimeMillis() + 60_000;
                }
            });
        } catch (IOException error) {
            undelivered = error;
        }
    }

    private static String setting(String name, String fallback) {
        return System.getenv().getOrDefault("ETL_LEDGER_" + name, fallback);
    }

    /** A run that rejects a row and succeeds, and one that fails. The argument is the schemas folder. */
    public static void main(String[] arguments) throws IOException {
        Properties kafka = new Properties();
        kafka.put("bootstrap.servers", setting("KAFKA", "localhost:9092"));
        File schemas = new File(arguments[0]);

        EtlLedger orders = new EtlLedger(kafka, schemas, "jvm_orders");
        orders.reject("validate", Collections.singletonMap("order_id", "42"), "{\"order_id\":42,\"amount\":-1.50}",
                "NEGATIVE_AMOUNT", "amount", "must be above zero");
        orders.succeeded(100, 99);

        new EtlLedger(kafka, schemas, "jvm_customers").failed("load", new SQLException("duplicate key", "23505"));
    }
}
