"""Tables in; validated arrays and frozen scaling out."""

from bkm.data.encoder import Encoder
from bkm.data.errors import DataError
from bkm.data.schema import Rows, Schema
from bkm.data.survey import SurveyDesign
from bkm.data.training import Data, read_data

__all__ = ["Data", "DataError", "Encoder", "Rows", "Schema", "SurveyDesign", "read_data"]
