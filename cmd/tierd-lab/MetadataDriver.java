import java.util.ArrayList;
import java.util.Arrays;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.common.TopicIdPartition;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.server.log.remote.storage.RemoteLogMetadataManager;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentId;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentMetadata;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentMetadataUpdate;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentState;

/** Uses a metadata manager as a broker does. Its arguments: class, broker, folder, partition, work, segments. */
public final class MetadataDriver {
    private static final int SURVIVORS = 100;

    private MetadataDriver() { }

    /** Prints the milliseconds of a start, or of a listing. */
    public static void main(String[] args) throws Exception {
        var partition = new TopicIdPartition(new Uuid(0, 77), Integer.parseInt(args[3]), "made-up");
        int count = Integer.parseInt(args[5]);
        long began = System.nanoTime();
        try (var manager = (RemoteLogMetadataManager) Class.forName(args[0]).getConstructor().newInstance()) {
            manager.configure(Map.of("broker.id", 1, "cluster.id", "bench", "log.dir", args[2],
                "remote.log.metadata.common.client.bootstrap.servers", args[1], "remote.log.metadata.topic.num.partitions", "8",
                "remote.log.metadata.topic.replication.factor", "1", "remote.log.metadata.topic.min.isr", "1"));
            for (var method : manager.getClass().getMethods()) {
                if (method.getName().equals("onBrokerReady")) {
                    method.invoke(manager);
                }
            }
            manager.onPartitionLeadershipChanges(Set.of(partition), Set.of());
            while (!manager.isReady(partition)) {
                Thread.sleep(5);
            }
            double[] ms = {(System.nanoTime() - began) / 1e6};
            if (args[4].equals("churn")) {
                churn(manager, partition, count);
            } else if (args[4].equals("list")) {
                ms = new double[21];
                for (int i = 0; i < ms.length; i++) {
                    ms[i] = list(manager, partition, count);
                }
                Arrays.sort(ms);
            } else {
                list(manager, partition, count);
            }
            System.out.println("RESULT " + ms[ms.length / 2]);
        }
        System.exit(0);
    }

    private static double list(RemoteLogMetadataManager manager, TopicIdPartition partition, int count) throws Exception {
        long began = System.nanoTime();
        for (Iterator<RemoteLogSegmentMetadata> all = manager.listRemoteLogSegments(partition); all.hasNext(); all.next()) {
            count--;
        }
        if (count != 0) {
            throw new IllegalStateException("the listing is off by " + count);
        }
        return (System.nanoTime() - began) / 1e6;
    }

    private static void churn(RemoteLogMetadataManager manager, TopicIdPartition partition, int count) throws Exception {
        List<CompletableFuture<Void>> pending = new ArrayList<>();
        for (long i = 0; i < count; i++) {
            var id = new RemoteLogSegmentId(partition, Uuid.randomUuid());
            pending.add(manager.addRemoteLogSegmentMetadata(new RemoteLogSegmentMetadata(id, i * 1000, i * 1000 + 999, 0, 1, 0, 1 << 20, Map.of(0, i * 1000))));
            for (byte state = 1; state <= (i < count - SURVIVORS ? 3 : 1); state++) {
                pending.add(manager.updateRemoteLogSegmentMetadata(new RemoteLogSegmentMetadataUpdate(id, 0, Optional.empty(), RemoteLogSegmentState.forId(state), 1)));
            }
            if (pending.size() > 40_000 || i == count - 1) {
                pending.forEach(CompletableFuture::join);
                pending.clear();
            }
        }
    }
}
