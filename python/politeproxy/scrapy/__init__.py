"""The Scrapy add-on: `ADDONS = {"politeproxy.scrapy.Addon": 100}`."""

from ._addon import Addon

__all__ = ["Addon"]
