"""Given to spark-submit. It stays up and does as it is told, so that tests share its start-up."""

import logging
import os
import sys
import time
from logging.handlers import BufferingHandler
from multiprocessing.connection import Listener

from pyspark import TaskContext
from pyspark.sql import SparkSession

import rowcall


class Steps:
    def __init__(self, spark):
        self._spark = spark
        self._log = BufferingHandler(1000)
        logging.getLogger("rowcall").addHandler(self._log)

    def transform(self, settings, rows, partitions, times=1):
        """Makes the frame that later steps evaluate, and returns the warnings that it drew."""
        self._log.flush()
        processor = rowcall.Processor(prompt="row {id}", **settings)
        for _ in range(times):
            self._frame = self._spark.range(0, rows, 1, partitions).transform(processor)
        return [record.getMessage() for record in self._log.buffer]

    def collect(self):
        return [(row.id, row.output) for row in self._frame.select("id", "output").collect()]

    def count_answers(self):
        return self._frame.where("output is not null").count()

    def collect_with_first_attempts(self, fate):
        """The first attempt at partition 0 "fails" or "stalls", once it has all its answers."""

        def attempt(rows):
            task, answers = TaskContext.get(), [(row.id, row.output) for row in rows]
            if task.partitionId() == task.attemptNumber() == 0:
                assert fate == "stalls"
                time.sleep(120)
            return [(task.attemptNumber(), answers)]

        return self._frame.rdd.mapPartitions(attempt).collect()

    def micro_batch_ms(self, settings, batches):
        """How long each micro-batch of ten rows takes, with this processor or with none."""
        source = self._spark.readStream.format("rate-micro-batch")
        rows = source.options(rowsPerBatch=10, numPartitions=1).load()
        if settings is not None:
            rows = rows.transform(rowcall.Processor(prompt="row {value}", **settings))
        query = rows.writeStream.format("noop").start()
        while len(query.recentProgress) < batches and not query.awaitTermination(1):
            pass
        query.stop()
        return [each["durationMs"]["triggerExecution"] for each in query.recentProgress]

    def survey(self):
        """For each executor's folder: where it finds rowcall, and the stores that it holds."""

        def look(_):
            time.sleep(0.5)  # so that every core takes a task
            folder = os.environ["SPARK_LOCAL_DIRS"]
            stores = [name for name in os.listdir(folder) if name.endswith(".db")]  # noqa: PTH208
            return folder, (rowcall.__file__, stores)

        context = self._spark.sparkContext
        return context.range(context.defaultParallelism).map(look).collectAsMap()


def serve(address):
    steps = Steps(SparkSession.builder.getOrCreate())
    with Listener(address) as listener, listener.accept() as connection:
        while True:
            name, arguments, keywords = connection.recv()
            try:
                connection.send((getattr(steps, name)(*arguments, **keywords), None))
            except Exception as error:  # noqa: BLE001 - the caller raises it
                connection.send((None, f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    serve(sys.argv[1])
