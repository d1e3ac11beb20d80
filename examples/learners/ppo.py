"""Trains a Stable-Baselines3 learner on a feeder's batteries, exports it, and runs it as the controller `policy`.

pip install '.[gym,train]' stable-baselines3      # in gridloop's folder
python examples/learners/ppo.py --out runs/ppo
"""

import argparse
from pathlib import Path

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import cosim
from cosim.gym import GridEnv, export_policy

SCENARIO = Path(__file__).with_name("feeder.yaml")
TRAINING_DAYS = ("2016-05-01", "2016-07-31")
TEST_WEEK = {"time.duration": "7d"}
CHOICES = {
    "safety": True,  # The safety step holds the limits, so that the learner only has to lower the cost.
    "actions": ["storage.p_mw"],
    "observations": ["storage.soc_percent", "sgen.p_available_mw", "ext_grid.p_mw", "storage.p_mw", "time.day"],
}


def main(out: Path, steps: int, seed: int) -> dict[str, float]:
    """Trains for this many control periods. Returns the costs of the test week in EUR."""
    torch.set_num_threads(1)
    training = VecNormalize(DummyVecEnv([lambda: GridEnv(SCENARIO, random_start=TRAINING_DAYS, **CHOICES)]))
    model = PPO("MlpPolicy", training, n_steps=min(steps, 960), batch_size=96, seed=seed, device="cpu",
                learning_rate=1e-3, policy_kwargs={"log_std_init": -1.0})  # fmt: skip
    model.learn(steps)
    out.mkdir(parents=True, exist_ok=True)
    export_policy(training, model, out / "ppo.onnx")

    # The test week, first with the learner itself in the environment...
    week = cosim.load_scenario(SCENARIO, TEST_WEEK)
    env = GridEnv(week, **CHOICES)
    observation, _ = env.reset(seed=week.seed)
    costs, truncated = {"environment": 0.0}, False
    while not truncated:
        action, _ = model.predict(training.normalize_obs(observation), deterministic=True)
        observation, reward, _, truncated, _ = env.step(action)
        costs["environment"] -= reward

    # ...and then in ordinary runs, beside the rule-based controllers.
    for controller in ({"kind": "policy", "model": out / "ppo.onnx"}, {"kind": "local"}, {"kind": "balance"}):
        scenario = cosim.load_scenario(SCENARIO, TEST_WEEK | {"controller": controller})
        costs[controller["kind"]] = cosim.run(scenario, out / controller["kind"]).summary["cost_eur"]["total"]
    return costs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("runs/ppo"), help="the folder for the policy and its runs")
    parser.add_argument("--steps", type=int, default=19_200, help="control periods of training")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for name, eur in main(arguments.out.resolve(), arguments.steps, arguments.seed).items():
        print(f"{name:12} {eur:10.4f} EUR")
