"""Does each item fit? `methods` has `item_fit`, `statistics` its statistics, and `purified` its default test."""

from studyrunner.cdm.itemfit.methods import METHODS as METHODS
from studyrunner.cdm.itemfit.methods import item_fit as item_fit
