from . import models as models
from .api.data import inspect as inspect
from .api.data import simulate as simulate
from .api.demo import demo as demo
from .api.doctor import doctor as doctor
from .api.exports import load as load
from .api.exports import predict as predict
from .api.remote import fetch as fetch
from .api.remote import job as job
from .api.remote import submit as submit
from .api.results import evaluate as evaluate
from .api.results import report as report
from .api.results import table as table
from .api.runs import status as status
from .api.states import interpret as interpret
from .api.states import mastery as mastery
from .api.sweeps import confirm as confirm
from .api.sweeps import resume as resume
from .api.sweeps import sweep as sweep
from .api.training import export as export
from .api.training import train as train
from .errors import Interrupted as Interrupted
from .errors import TrainingFailed as TrainingFailed
from .errors import UserError as UserError

__version__: str
