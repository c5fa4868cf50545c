"""Fine-tunes and evaluates Hugging Face language models with ZeRO-3 parameter sharding."""

from partita._native import Diverged, InputError
from partita._native import version as __version__
from partita._process import prepare_process
from partita.callbacks import TrainerCallback, TrainerControl, TrainerState
from partita.results import EvalPrediction, Generation, PredictionOutput, TrainOutput
from partita.trainer import DPOTrainer, GRPOTrainer, SFTTrainer, Trainer

__all__ = [
    "DPOTrainer",
    "Diverged",
    "EvalPrediction",
    "GRPOTrainer",
    "Generation",
    "InputError",
    "PredictionOutput",
    "SFTTrainer",
    "TrainOutput",
    "Trainer",
    "TrainerCallback",
    "TrainerControl",
    "TrainerState",
    "__version__",
]

prepare_process()
