// java Streams.java kafka://BROKER/TOPIC EVENTS tuned|regrouped flat|segment ROUNDS
// Rates in Kafka Streams, exactly once, on one thread. It reads no time and keeps no history.
import com.fasterxml.jackson.annotation.JsonIgnoreProperties;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.sun.management.OperatingSystemMXBean;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.*;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.kstream.*;
import org.apache.kafka.streams.processor.api.*;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.*;

public class Streams {
    @JsonIgnoreProperties(ignoreUnknown = true)
    public record Event(String experiment, String variant, Boolean converted) {}

    @JsonIgnoreProperties(ignoreUnknown = true)
    public record Segment(String event, Event properties) {}

    record Mark(long seen, long cpu, long wall) {}

    static final ObjectReader READER = new ObjectMapper().readerFor(Event.class);
    static final ObjectReader SEGMENT_READER = new ObjectMapper().readerFor(Segment.class);
    static boolean segment;
    static final List<Mark> marks = new ArrayList<>();
    static CountDownLatch done;
    static final long WARM_UP = 1_500_000, MOST_PASSES = 5;
    static long events, seen;

    public static void main(String[] args) throws Exception {
        events = Long.parseLong(args[1]);
        segment = args[3].equals("segment");
        // The JIT compiler is start-up too, so a short topic is read more than once.
        for (int pass = 0; pass < MOST_PASSES && events * (pass + 0.3) < WARM_UP; pass++) run(args, false);
        for (int round = 0; round < Integer.parseInt(args[4]); round++) run(args, true);
    }

    static void run(String[] args, boolean timed) throws Exception {
        var url = URI.create(args[0]);
        seen = 0;
        marks.clear();
        done = new CountDownLatch(1);
        var builder = new StreamsBuilder();
        var cells = builder
            .stream(url.getPath().substring(1), Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()))
            .mapValues(Streams::cellOf);
        boolean tuned = args[2].equals("tuned");
        if (tuned) countByPartition(builder, cells); else countRegrouped(cells);

        var config = new Properties();
        config.put("application.id", "peer-" + UUID.randomUUID());
        config.put("bootstrap.servers", url.getAuthority());
        config.put("processing.guarantee", "exactly_once_v2");
        config.put("commit.interval.ms", "1000");
        config.put("max.poll.records", "10000");
        config.put("buffered.records.per.partition", "100000");
        config.put("statestore.cache.max.bytes", String.valueOf(256 << 20));
        config.put("producer.batch.size", "262144");
        config.put("enable.metrics.push", "false");
        try (var streams = new KafkaStreams(builder.build(), config)) {
            streams.setUncaughtExceptionHandler(error -> {
                error.printStackTrace();
                Runtime.getRuntime().halt(1);
                return null;
            });
            streams.start();
            done.await();
            Thread.sleep(100); // The last event is on its way into the store.
            if (timed) publish(streams.store(
                StoreQueryParameters.fromNameAndType("counts", QueryableStoreTypes.keyValueStore())));
            streams.close();
            streams.cleanUp();
        }
    }

    /** Null for a bad event, or one of another type. */
    static String cellOf(byte[] json) {
        try {
            Event event = segment ? checkoutOf(SEGMENT_READER.readValue(json)) : READER.readValue(json);
            if (event == null || event.converted() == null) return null;
            return event.experiment() + "/" + event.variant() + (event.converted() ? "1" : "0");
        } catch (IOException error) {
            return null;
        }
    }

    static Event checkoutOf(Segment event) {
        return "Checkout Ended".equals(event.event()) ? event.properties() : null;
    }

    /** Its best case: partial counts for each partition, in a cached store in memory. */
    static void countByPartition(StreamsBuilder builder, KStream<byte[], String> cells) {
        builder.addStateStore(Stores
            .keyValueStoreBuilder(Stores.inMemoryKeyValueStore("counts"), Serdes.String(), Serdes.Long())
            .withCachingEnabled());
        cells.process(() -> new Processor<byte[], String, Void, Void>() {
            KeyValueStore<String, Long> store;

            public void init(ProcessorContext<Void, Void> context) {
                store = context.getStateStore("counts");
            }

            public void process(Record<byte[], String> record) {
                if (record.value() != null) {
                    Long count = store.get(record.value());
                    store.put(record.value(), count == null ? 1 : count + 1);
                }
                tick();
            }
        }, "counts");
    }

    /** The usual way, which gives whole counts: through a second topic, keyed by cell. */
    static void countRegrouped(KStream<byte[], String> cells) {
        cells.map((key, cell) -> KeyValue.pair(cell, ""))
            .repartition(Repartitioned.with(Serdes.String(), Serdes.String()))
            .peek((cell, nothing) -> tick())
            .groupByKey()
            .count(Materialized.as(Stores.inMemoryKeyValueStore("counts")));
    }

    /** As in meter.py. */
    static void tick() {
        seen++;
        if (seen == events * 3 / 10 || seen == events * 9 / 10) {
            var system = (OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
            marks.add(new Mark(seen, system.getProcessCpuTime(), System.nanoTime()));
        }
        if (seen == events) done.countDown();
    }

    static void publish(ReadOnlyKeyValueStore<String, Long> store) throws IOException {
        var counts = new HashMap<String, long[]>();
        try (var cells = store.all()) {
            cells.forEachRemaining(cell -> {
                var group = cell.key.substring(0, cell.key.length() - 1);
                long[] pair = counts.computeIfAbsent(group, key -> new long[2]);
                if (cell.key.endsWith("1")) pair[0] += cell.value;
                pair[1] += cell.value;
            });
        }
        Mark first = marks.get(0), last = marks.get(1);
        double timed = (last.seen - first.seen) * 1e9;
        var peak = Files.readString(Path.of("/proc/self/status")).split("VmHWM:")[1].split("kB")[0];
        System.out.println(new ObjectMapper().writeValueAsString(Map.of(
            "speed", timed / (last.cpu - first.cpu),
            "wall_speed", timed / (last.wall - first.wall),
            "megabytes", Long.parseLong(peak.strip()) / 1024.0,
            "counts", counts)));
    }
}
