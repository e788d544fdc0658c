"""The production driver: MongoDB 8.0 or later, as one server, a replica set or a sharded cluster."""

from graphnest.storage.mongo.driver import MongoDriver

__all__ = ["MongoDriver"]
