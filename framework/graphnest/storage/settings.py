"""Which database a service uses."""

from pydantic import Field

from graphnest.config import EnvSettings


class StorageSettings(EnvSettings):
    database_url: str = Field("sqlite:///.graphnest/graphnest.db", repr=False)
