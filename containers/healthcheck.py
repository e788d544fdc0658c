"""`python -m containers.healthcheck` exits with 0 if the service in this container is ready."""

import os
import sys
from http.client import HTTPConnection

if __name__ == "__main__":
    connection = HTTPConnection("127.0.0.1", int(os.environ["GRAPHNEST_PORT"]), timeout=4)
    connection.request("GET", "/ready")
    sys.exit(connection.getresponse().status != 200)
