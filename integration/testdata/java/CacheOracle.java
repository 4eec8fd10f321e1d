package org.apache.kafka.server.log.remote.metadata.storage;

import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Scanner;
import java.util.TreeMap;
import org.apache.kafka.common.TopicIdPartition;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentId;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentMetadata;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentMetadataUpdate;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentState;
import org.apache.kafka.server.log.remote.storage.RemoteResourceNotFoundException;

/** Drives Kafka's RemoteLogMetadataCache, whose methods are private to this package: a line out for each line in. */
final class CacheOracle {
    private static final TopicIdPartition PARTITION = new TopicIdPartition(new Uuid(1, 1), 0, "t");

    private final Scanner in = new Scanner(System.in);
    private RemoteLogMetadataCache cache;

    public static void main(String[] args) throws RemoteResourceNotFoundException {
        for (CacheOracle oracle = new CacheOracle(); oracle.in.hasNext(); ) {
            System.out.println(oracle.answer(oracle.in.next()));
        }
    }

    private Object answer(String command) throws RemoteResourceNotFoundException {
        switch (command) {
            case "new" -> {
                cache = new RemoteLogMetadataCache();
                cache.markInitialized();
            }
            case "add" -> cache.addCopyInProgressSegment(new RemoteLogSegmentMetadata(
                id(), in.nextLong(), in.nextLong(), 0, 1, in.nextLong(), in.nextInt(), epochs(), in.nextBoolean()));
            case "update" -> {
                try {
                    cache.updateRemoteLogSegmentMetadata(new RemoteLogSegmentMetadataUpdate(
                        id(), in.nextLong(), Optional.empty(), RemoteLogSegmentState.forId(in.nextByte()), in.nextInt()));
                } catch (RemoteResourceNotFoundException droppedByTheManager) {
                    return "";
                }
            }
            default -> {
                return query(command, in.nextInt());
            }
        }
        return "";
    }

    private Object query(String command, int epoch) throws RemoteResourceNotFoundException {
        return switch (command) {
            case "list" -> show(epoch < 0 ? cache.listAllRemoteLogSegments() : cache.listRemoteLogSegments(epoch));
            case "find" -> show(cache.remoteLogSegmentMetadata(epoch, in.nextLong()).stream().iterator());
            case "txn" -> show(cache.nextSegmentWithTxnIndex(epoch, in.nextLong()).stream().iterator());
            case "highest" -> cache.highestOffsetForEpoch(epoch).orElse(-1L);
            default -> throw new IllegalArgumentException(command);
        };
    }

    private RemoteLogSegmentId id() {
        return new RemoteLogSegmentId(PARTITION, new Uuid(0, in.nextLong()));
    }

    private Map<Integer, Long> epochs() {
        Map<Integer, Long> epochs = new TreeMap<>();
        for (int n = in.nextInt(); n > 0; n--) {
            epochs.put(in.nextInt(), in.nextLong());
        }
        return epochs;
    }

    private static String show(Iterator<RemoteLogSegmentMetadata> segments) {
        List<String> shown = new ArrayList<>();
        segments.forEachRemaining(m -> shown.add(String.format("%06d-%d,id=%d,state=%d,by=%d,at=%d,size=%d",
            m.startOffset(), m.endOffset(), m.remoteLogSegmentId().id().getLeastSignificantBits(), m.state().id(),
            m.brokerId(), m.eventTimestampMs(), m.segmentSizeInBytes())));
        return String.join(" ", shown);
    }
}
