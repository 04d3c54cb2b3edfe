"""The threads that a process cannot do without."""

import logging
import threading

from extender.errors import summary

log = logging.getLogger(__name__)

deaths: list[str] = []
"""What ended each one that did not return. Only a restart brings it back, so liveness reads this."""


class CoreThread(threading.Thread):
    def run(self) -> None:
        try:
            super().run()
        except BaseException as error:
            deaths.append(death := f"the thread {self.name} has died: {summary(error)}")
            log.exception("%s", death)
