"""Read a partition to its end with a client's defaults, and print each record's offset and size.

Usage: read_to_end.py kafka-python|aiokafka ADDRESS TOPIC PARTITION OFFSET
A negative offset stands for the earliest.
"""

import asyncio
import sys

import aiokafka
import kafka


def show(polled):
    for records in polled.values():
        for record in records:
            print(record.offset, len(record.value or b""))


def read_with_kafka_python(address, topic, index, offset):
    partition = kafka.TopicPartition(topic, index)
    consumer = kafka.KafkaConsumer(bootstrap_servers=address)
    consumer.assign([partition])
    if offset < 0:
        consumer.seek_to_beginning(partition)
    else:
        consumer.seek(partition, offset)
    end = consumer.end_offsets([partition])[partition]
    while consumer.position(partition) < end:
        show(consumer.poll(timeout_ms=100))
    consumer.close()


async def read_with_aiokafka(address, topic, index, offset):
    partition = aiokafka.TopicPartition(topic, index)
    async with aiokafka.AIOKafkaConsumer(bootstrap_servers=address) as consumer:
        consumer.assign([partition])
        if offset < 0:
            await consumer.seek_to_beginning(partition)
        else:
            consumer.seek(partition, offset)
        end = (await consumer.end_offsets([partition]))[partition]
        while await consumer.position(partition) < end:
            show(await consumer.getmany(timeout_ms=100))


if __name__ == "__main__":
    client, address, topic, index, offset = sys.argv[1:]
    if client == "aiokafka":
        asyncio.run(read_with_aiokafka(address, topic, int(index), int(offset)))
    else:
        read_with_kafka_python(address, topic, int(index), int(offset))
