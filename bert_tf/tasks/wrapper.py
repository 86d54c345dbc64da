"""A paper's extra, such as K-BERT's facts, goes around a task. The task knows nothing of how it works."""

import abc
import dataclasses
from typing import Any, ClassVar, Self, cast

from bert_tf.checkpoints import schema
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.model_folder import SETTINGS
from bert_tf.modeling.config import BertConfig
from bert_tf.options import Options
from bert_tf.tasks.base import SupervisedTask


class Wrapper(Options, abc.ABC):
    """Has one option, and overrides what that changes. For all else it stands in for its task."""

    setting: ClassVar[str]  # the attribute that a model folder stores
    task: SupervisedTask

    @classmethod
    @abc.abstractmethod
    def around(cls, task: SupervisedTask, config: BertConfig, given: Any) -> SupervisedTask:
        """For a new run. `given` is the option's value, or None. If it is not wanted, the task itself."""

    @classmethod
    def restored(cls, task: Any, checkpoint: Checkpoint) -> SupervisedTask:
        """For a stored model whose `setting` is not None."""
        value = schema.checked(checkpoint.settings[cls.setting], cls.options()[cls.setting].kind, SETTINGS, cls.setting)
        return cls(task=task, **{cls.setting: value}).as_task()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.task, name)

    def as_task(self) -> SupervisedTask:
        return cast(SupervisedTask, self)

    def settings(self) -> dict[str, Any]:
        return self.task.settings() | {self.setting: getattr(self, self.setting)}

    def replace(self, **settings: Any) -> Self:
        return dataclasses.replace(self, task=self.task.replace(**settings))
