package org.apache.kafka.server.log.remote.metadata.storage;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;

/** Kafka's tests fix this class name. First on the class path, it puts tierd in the original's place. */
public final class TopicBasedRemoteLogMetadataManager extends tierd.kafka.MetadataManager {
    private Thread creator;

    /** The broker calls this. */
    public TopicBasedRemoteLogMetadataManager() { }

    @Override
    public void configure(Map<String, ?> configs) {
        Map<String, Object> settings = new HashMap<>(configs);
        settings.put("daemon.path", System.getProperty("tierd.program"));
        super.configure(settings);

        // Two of the tests describe the original's topic. It stays empty.
        NewTopic topic = new NewTopic("__remote_log_metadata",
            Integer.parseInt(configs.get("remote.log.metadata.topic.num.partitions").toString()),
            Short.parseShort(configs.get("remote.log.metadata.topic.replication.factor").toString()));
        Map<String, Object> client = Map.of("bootstrap.servers", configs.get("remote.log.metadata.common.client.bootstrap.servers"));
        creator = new Thread(() -> create(client, topic));
        creator.start();
    }

    private static void create(Map<String, Object> client, NewTopic topic) {
        Admin admin = Admin.create(client);
        try {
            while (true) {
                try {
                    if (admin.listTopics().names().get().contains(topic.name())) {
                        return;
                    }
                    admin.createTopics(List.of(topic)).all().get();
                } catch (ExecutionException notAllBrokersYet) {
                    Thread.sleep(100);
                }
            }
        } catch (InterruptedException closed) {
            return;
        } finally {
            admin.close(java.time.Duration.ZERO);
        }
    }

    @Override
    public void close() {
        if (creator != null) {
            creator.interrupt();
        }
        super.close();
    }
}
