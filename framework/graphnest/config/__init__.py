"""Where a service's configuration comes from: variables, `.env` and the YAML files of one directory."""

from graphnest.config.directory import ConfigDir, ConfigSettings
from graphnest.config.environment import Environment
from graphnest.config.service import ServiceInfo
from graphnest.config.settings import EnvSettings, check_unknown_variables

__all__ = ["ConfigDir", "ConfigSettings", "EnvSettings", "Environment", "ServiceInfo", "check_unknown_variables"]
