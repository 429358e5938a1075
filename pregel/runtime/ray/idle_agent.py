"""A script that replaces the private Ray's dashboard agent, without which a raylet exits."""

import os
import time

if __name__ == "__main__":
    while os.getppid() == int(os.environ["RAY_RAYLET_PID"]):
        time.sleep(1)
