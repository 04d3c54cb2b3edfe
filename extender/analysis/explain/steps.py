"""One recorded call, read as kube-scheduler read it."""

from typing import TypeVar

from extender.analysis.sending.reception import Offer, Response, read_offer, receive
from extender.calllog.call import Call, Payload
from extender.errors import InputError
from extender.framework.records import EntryRecord
from extender.wire.answer import EXTENDER_NAME

_Kind = TypeVar("_Kind")


class Step:
    def __init__(self, call: Call, payload: Payload) -> None:
        self.call = call
        self.payload = payload
        self.verb = call.verb
        self.extender = call.extender or "an unknown extender"
        self.is_ours = call.extender == EXTENDER_NAME
        self.entry = next(iter(self.records(EntryRecord)), None)
        self.is_ignorable = self.entry is not None and self.entry.ignorable
        try:
            self.offer = read_offer(call.verb, payload.request)
        except InputError:
            self.offer = Offer([], True)
        self.reception = receive(call.verb, self.offer, Response(call.status, payload.reply, call.failure, call.error))
        self.error = call.error or self.reception.error or self.reception.failure

    def records(self, kind: type[_Kind]) -> list[_Kind]:
        return [each for each in self.payload.records if isinstance(each, kind)]
