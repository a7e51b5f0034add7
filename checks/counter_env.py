"""An OpenEnv server whose environment adds up its actions: counter_env.py PORT SESSIONS."""

import sys
import uuid

import uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app


class Add(Action):  # type: ignore[misc]
    amount: int


class Total(Observation):  # type: ignore[misc]
    total: int


class Counter(Environment):  # type: ignore[misc]
    SUPPORTS_CONCURRENT_SESSIONS = True
    total = 0

    def reset(self, seed: int = 0) -> Total:
        print("reset", flush=True)
        self.total = seed
        return Total(total=self.total)

    def step(self, action: Add) -> Total:
        self.total += action.amount
        return Total(total=self.total, reward=action.amount, done=self.total > 100)

    @property
    def state(self) -> State:
        return State(episode_id=str(uuid.uuid4()))

    def close(self) -> None:
        print("close", flush=True)


app = create_fastapi_app(Counter, Add, Total, max_concurrent_envs=int(sys.argv[2]))
uvicorn.run(
    app,
    host="127.0.0.1",
    port=int(sys.argv[1]),
    log_level="critical",
    ws_ping_interval=0.5,
    ws_ping_timeout=2,
)
