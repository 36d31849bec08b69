"""A user's wraps of symbols that vllm-ascend 0.35.0rc1 takes in its worker."""

from vllm_compat import Patch, released

CALLS = []
_WEIGHTS = "vllm.model_executor.model_loader.weight_utils"
_RUNNER = "vllm.v1.worker.gpu.model_runner"
_SAMPLE = "vllm.v1.worker.gpu.sample"
_COORDINATOR = "vllm.distributed.parallel_state:GroupCoordinator"


def noting(name, target, **options):
    patch = Patch(f"user.{name}", why="It counts calls.", remove_when=released(">=99"))

    @patch.wrap(target, versions="==0.35.0", **options)
    def factory(original):
        def noted(*args, **kwargs):
            CALLS.append(name)
            return original(*args, **kwargs)

        return noted

    return patch


overwritten = noting("overwritten", f"{_RUNNER}:GPUModelRunner.initialize_kv_cache")
still_called = noting("still-called", f"{_WEIGHTS}:initialize_single_dummy_weight")
class_swapped = noting("class-swapped", f"{_COORDINATOR}.destroy")
inherited = noting("inherited", f"{_COORDINATOR}.barrier")
kernel_overridden = noting("kernel-overridden", f"{_SAMPLE}.gumbel:apply_temperature")
import_rebound = noting("import-rebound", "vllm.v1.worker.gpu.model_states:init_model_state")

OVER = {"over": "vllm_ascend"}
over_method = noting(
    "over-method", "vllm.model_executor.models.step3p5:FusedMoEBlock.__init__", **OVER
)
over_kernel = noting("over-kernel", f"{_SAMPLE}.min_p:apply_min_p", **OVER)
over_class = noting("over-class", f"{_COORDINATOR}.__init__", **OVER)
over_import = noting("over-import", "vllm.v1.worker.gpu.dp_utils:dispatch_cg_and_sync_dp", **OVER)
