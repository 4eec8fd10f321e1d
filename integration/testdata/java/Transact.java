import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Writes each number to the three partitions of "left" and of "right" in one transaction, until it is killed.
 * It aborts the multiples of 7. Its argument is the brokers' addresses.
 */
public final class Transact {
    private Transact() {}

    public static void main(String[] args) throws InterruptedException {
        Map<String, Object> settings = Map.of("bootstrap.servers", args[0], "transactional.id", "numbers");
        try (KafkaProducer<String, String> producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            producer.initTransactions();
            for (long number = 1; ; number++) {
                producer.beginTransaction();
                for (String topic : List.of("left", "right")) {
                    for (int partition = 0; partition < 3; partition++) {
                        producer.send(new ProducerRecord<>(topic, partition, null, Long.toString(number)));
                    }
                    producer.flush();
                    Thread.sleep(10);
                }
                if (number % 7 == 0) {
                    producer.abortTransaction();
                } else {
                    producer.commitTransaction();
                }
            }
        }
    }
}
