"""A `Pool` of two brokers on one PostgreSQL store, which take its jobs in turns."""

from support.pool import Pool
from towline_broker.broker import Broker
from towline_broker.team.bulletin import Bulletin


class Pair(Pool):
    def _open(self):
        self.brokers = [self.open_another(), self.open_another()]

    def open_another(self):
        super()._open()
        Bulletin(self.broker)
        self.store.submit(lambda tx: None).result()
        return self.broker

    def do(self, job, *args, **kwargs):
        if not any(isinstance(each, Broker) for each in args) or not hasattr(self, "brokers"):
            return super().do(job, *args, **kwargs)
        try:
            return super().do(job, *(self.broker if isinstance(each, Broker) else each for each in args), **kwargs)
        finally:
            self.brokers.reverse()
            self.broker, self.store = self.brokers[-1], self.brokers[-1].store
            super().do(lambda tx: None)

    def restart(self):
        self.close()
        self._open()

    def close(self):
        for broker in self.__dict__.pop("brokers"):
            broker.store.close()
