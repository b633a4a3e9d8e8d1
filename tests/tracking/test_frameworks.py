"""Tracking with the real libraries."""

import sys

import pytest

from tests.support.service import Run

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(400)]

OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]


def steps(scripts, name, run="t"):
    return [step for step, _ in scripts.curve(name, run)]


def test_torch_scalars_and_forked_data_loaders(scripts):
    _, err = scripts.run("""
        import torch
        run = init('t')
        class Data(torch.utils.data.Dataset):
            def __len__(self): return 8
            def __getitem__(self, index):
                run.log({'loaded': index})
                return float(index)
        weight = torch.ones(1, requires_grad=True)
        for epoch in range(3):
            for batch in torch.utils.data.DataLoader(Data(), 4, num_workers=2):
                run.log({'loss': (weight * batch).sum(), 'half': weight.bfloat16(), 'all': batch})
    """)

    assert scripts.finished().run_phase == Run.COMPLETED
    assert scripts.values("loss") == [6, 22] * 3
    assert scripts.values("half") == [1] * 6
    assert sorted(scripts.values("loaded")) == sorted([*range(8)] * 3)
    assert err.count("'all' is left out: it has shape") == 1
    assert "requires_grad" not in err


def test_torchrun_ranks_share_a_run_through_a_restart(scripts):
    source = """
        run, again = init(), int(os.environ['TORCHELASTIC_RESTART_COUNT'])
        for step in range(again, 3):
            run.log({'loss': 10 * run.rank + again}, step)
        if not again:
            open(f'logged{run.rank}', 'w').close()
            while run.rank == 0 or not os.path.exists('logged0'):
                time.sleep(0.05)
            sys.exit(1)
    """
    scripts.run(source, launcher=[*TORCHRUN, "--nproc-per-node=2", "--max-restarts=1"])

    scripts.wait_until_all_is_sent()
    (run,) = scripts.client.list()
    assert run.run_phase == Run.COMPLETED
    assert scripts.values("loss", run, all_ranks=True) == [0, 1, 1, 10, 11, 11]


def test_a_managed_torchrun_reports_global_ranks(scripts):
    script = scripts.write("run = init(); run.log({'loss': run.rank})")
    run = scripts.client.create(
        command=[sys.executable, "-m", "torch.distributed.run", str(script)],
        framework="pytorch",
        roles={"worker": {"replicas": 2, "processes_per_replica": 2}},
        on="local",
    )

    assert scripts.service.wait_until_finished(run, 300).run_phase == Run.COMPLETED
    ranks = scripts.client.metrics.history(run, "loss", all_ranks=True)
    assert [(each.rank, *each.values) for each in ranks] == [(rank, rank) for rank in range(4)]


def test_hugging_face_trainer(scripts):
    source = """
        import torch
        from transformers import BertConfig, BertForSequenceClassification, Trainer
        from transformers import TrainingArguments
        from mlrun_client.tracking.huggingface import MlrunCallback
        init('t', config={'seed': 'mine'})
        model = BertForSequenceClassification(BertConfig(
            vocab_size=9, hidden_size=8, num_hidden_layers=1, num_attention_heads=1,
            intermediate_size=8))
        data = [{'input_ids': torch.tensor([i, 1]), 'labels': i % 2} for i in range(8)]
        arguments = TrainingArguments(
            'out', max_steps=4, logging_steps=2, eval_strategy='steps', eval_steps=4,
            learning_rate=0.01, use_cpu=True, report_to=[], hub_token='hf_dummy')
        trainer = Trainer(
            model, arguments, train_dataset=data, eval_dataset=data, callbacks=[MlrunCallback()])
        trainer.train()
        print('loss', trainer.state.log_history[0]['loss'])
    """
    out, _ = scripts.run(source, env=OFFLINE)

    run = scripts.finished()
    configs = run.configs.user_configs
    assert [configs[key] for key in ("learning_rate", "model_config.hidden_size", "seed")] == [
        *("0.01", "8", "mine")
    ]
    assert "hf_dummy" not in str(run)
    assert scripts.curve("loss")[0] == (2, float(out.split()[-1]))
    assert (steps(scripts, "eval_loss"), steps(scripts, "step_time")) == ([4], [1, 2, 3, 4])
    assert run.metrics.avg_step.ToNanoseconds() > 0


def test_lightning_logger_with_ranks_that_lightning_starts(scripts):
    scripts.run("""
        import lightning, torch
        from mlrun_client.tracking.lightning import MlrunLogger
        run = init()
        run.log({'rank': run.rank})
        class Model(lightning.LightningModule):
            def __init__(self, width):
                super().__init__()
                self.save_hyperparameters()
                self.layer = torch.nn.Linear(width, 1)
            def training_step(self, batch):
                loss = self.layer(batch).square().mean()
                self.log('loss', loss)
                return loss
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)
        trainer = lightning.Trainer(
            max_steps=6, log_every_n_steps=2, logger=MlrunLogger(), accelerator='cpu', devices=2,
            strategy='ddp')
        trainer.fit(Model(3), torch.utils.data.DataLoader(torch.ones(8, 3), 2))
    """)

    scripts.wait_until_all_is_sent()
    (run,) = scripts.client.list()
    assert (run.run_phase, dict(run.configs.user_configs)) == (Run.COMPLETED, {"width": "3"})
    assert (steps(scripts, "loss", run), steps(scripts, "step_time", run)) == ([1, 3, 5], [3, 5])
    assert scripts.values("rank", run, all_ranks=True) == [0, 1]
    assert list(scripts.directory.glob(f"mlrun/{run.name.split('/')[-1]}/checkpoints/*.ckpt"))


def test_keras_callback_and_tensorflow_and_jax_scalars(scripts):
    source = """
        import jax.numpy as jnp, keras, numpy, tensorflow as tf
        from mlrun_client.tracking.keras import MlrunCallback
        scalars = {'jax': jnp.float32(1), 'tf': tf.constant(2.0), 'variable': tf.Variable([3])}
        init('t').log(scalars | {'keras': keras.Variable(4.0)}, tf.constant(5))
        model = keras.Sequential([keras.layers.Dense(1)])
        model.compile(keras.optimizers.SGD(0.125), 'mse')
        x = numpy.ones((8, 2))
        fitted = model.fit(
            x, x[:, 0], 4, epochs=2, validation_data=(x, x[:, 0]), callbacks=[MlrunCallback()])
        print(*fitted.history['loss'])
    """
    out, _ = scripts.run(source, env={"KERAS_HOME": str(scripts.directory)})

    assert scripts.finished().configs.user_configs["optimizer.learning_rate"] == "0.125"
    assert scripts.values("loss") == [float(each) for each in out.split()[-2:]]
    assert steps(scripts, "val_loss") == [0, 1]
    assert steps(scripts, "step_time") == steps(scripts, "batch/loss") == [0, 1, 2, 3]
    scalars = [scripts.curve(name) for name in ("jax", "tf", "variable", "keras")]
    assert scalars == [[(5, value)] for value in (1, 2, 3, 4)]


def test_a_notebook_still_shows_its_output(scripts):
    source = """
        from jupyter_client.manager import start_new_kernel
        manager, kernel = start_new_kernel(startup_timeout=150)
        def show(message):
            print(message['content'].get('text', ''), end='')
        for cell in ["import mlrun_client; run = mlrun_client.init('t'); print('first cell')",
                     "1 / 0", "import asyncio; await asyncio.sleep(0); print('async cell')",
                     "run.log({'x': 1}); print('from a cell')"]:
            kernel.execute_interactive(cell, output_hook=show, timeout=150)
        kernel.stop_channels()
        manager.shutdown_wait_time = 60
        manager.shutdown_kernel()
    """
    places = dict.fromkeys(["IPYTHONDIR", "JUPYTER_DATA_DIR"], str(scripts.directory))
    out, _ = scripts.run(source, env=places)

    assert out.count("from a cell\n") == 1
    assert scripts.finished().run_phase == Run.COMPLETED
    assert scripts.lines(contains="cell") == ["first cell", "async cell", "from a cell"]
    assert scripts.values("x") == [1]
