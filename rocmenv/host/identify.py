"""Turns what each source says about a GPU into its true target and kind."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from rocmenv.catalog.gpus import Target, targets_by_pci_id
from rocmenv.host.machine import Gpu
from rocmenv.host.rocminfo import Agent


class Chips:
    def __init__(self, targets: Mapping[str, Target]) -> None:
        self._targets = targets
        self._by_id = targets_by_pci_id(targets)

    def gpu(self, pci_id: int, *, gfx: str = "", name: str = "", apu: bool = False) -> Gpu:
        """`gfx` is what the kernel says, and beats the table."""
        gfx = gfx or self._by_id.get(pci_id, "")
        target = self._targets.get(gfx, Target())
        integrated = apu or target.integrated or pci_id in target.accelerator_apu_ids
        return Gpu(gfx=gfx, name=name, integrated=integrated, pci_id=pci_id)

    def is_left_out_under_wsl(self, gpu: Gpu) -> bool:
        """Whether it is an iGPU that the runtime does not list there."""
        return gpu.integrated and gpu.pci_id not in self._targets[gpu.gfx].wsl_ids

    def products(self, gfx: str) -> str:
        return " / ".join(self._targets.get(gfx, Target()).products)

    def from_agents(self, agents: Iterable[Agent]) -> list[Gpu]:
        return [self._from_agent(index, agent) for index, agent in enumerate(agents)]

    def _from_agent(self, index: int, agent: Agent) -> Gpu:
        # An override changes the name but not the chip id. Nobody overrides to a target that has no wheels.
        corrected = agent.gfx in self._targets and agent.pci_id in self._by_id
        gpu = self.gpu(agent.pci_id, gfx="" if corrected else agent.gfx, name=agent.name, apu=agent.apu)
        reported = "" if gpu.gfx == agent.gfx else agent.gfx
        return replace(
            gpu, index=index, node=agent.node, uuid=agent.uuid, memory_bytes=agent.memory_bytes, reported_gfx=reported
        )
