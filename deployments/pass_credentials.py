"""Give a work pool's jobs this shell's AWS settings: python deployments/pass_credentials.py POOL

Each value goes into a Secret block, and the pool's `env` only names the block. A worker looks it up as it starts a
job. The same reference in prefect.yaml would be filled in on deploying, and stored in the clear.
"""

import os
import sys

from prefect import get_client
from prefect.blocks.system import Secret
from prefect.client.schemas.actions import WorkPoolUpdate

SETTINGS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL")


def pass_credentials(pool: str) -> list[str]:
    given = [name for name in SETTINGS if os.environ.get(name)]
    with get_client(sync_client=True) as client:
        template = client.read_work_pool(pool).base_job_template
        variable = template["variables"]["properties"]["env"]
        env = {name: value for name, value in variable.get("default", {}).items() if name not in SETTINGS}
        for name in given:
            block = f"{pool}-{name}".lower().replace("_", "-")
            Secret(value=os.environ[name]).save(block, overwrite=True)
            env[name] = "{{ prefect.blocks.secret." + block + " }}"
        variable["default"] = env
        client.update_work_pool(pool, WorkPoolUpdate(base_job_template=template))
    return given


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(f"Jobs of {sys.argv[1]} now get: {', '.join(pass_credentials(sys.argv[1])) or 'no AWS setting'}")
