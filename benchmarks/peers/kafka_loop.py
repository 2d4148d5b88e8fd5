"""A loop over kafka-python's records. It joins no group and commits nothing."""

import sys
from urllib.parse import urlsplit

from kafka import KafkaConsumer

from benchmarks.meter import Meter
from benchmarks.peers.betas import Betas

url, meter, betas = urlsplit(sys.argv[1]), Meter(sys.argv[2]), Betas()
consumer = KafkaConsumer(
    url.path[1:], bootstrap_servers=url.netloc, auto_offset_reset="earliest", max_poll_records=500
)
while meter.seen < meter.events:
    for records in consumer.poll(timeout_ms=1000).values():
        betas.update([record.value for record in records])
        meter.count(len(records))
meter.publish(betas.counts())
