"""What the catalog knows of each chip, by PCI id and by target."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from rocmenv.catalog.gpus import GpuTarget, targets_by_pci_id
from rocmenv.host.machine import Gpu

AMD, NVIDIA = 0x1002, 0x10DE


class ChipTable:
    def __init__(self, targets: Mapping[str, GpuTarget]) -> None:
        self.targets = targets
        self._by_id = targets_by_pci_id(targets)

    def gpu(self, pci_id: int, *, gfx: str = "", name: str = "", apu: bool = False) -> Gpu:
        """Describe a chip. `gfx` is what the kernel says, and beats the table."""
        gfx = gfx or self._by_id.get(pci_id, "")
        target = self.targets.get(gfx, GpuTarget())
        integrated = apu or target.integrated or pci_id in target.accelerator_apu_ids
        return Gpu(gfx=gfx, name=name, integrated=integrated, pci_id=pci_id)

    def is_left_out_under_wsl(self, gpu: Gpu) -> bool:
        """Whether it is an iGPU that the runtime does not list there."""
        return gpu.integrated and gpu.pci_id not in self.targets[gpu.gfx].wsl_ids

    def products(self, gfx: str) -> str:
        return " / ".join(self.targets.get(gfx, GpuTarget()).products)

    def from_agents(self, agents: Iterable[Gpu]) -> Iterator[Gpu]:
        """The GPUs that rocminfo lists, under their true targets."""
        for index, agent in enumerate(agents):
            # An override changes the name but not the chip id. Nobody overrides to a target that has no wheels.
            corrected = agent.gfx in self.targets and agent.pci_id in self._by_id
            true = self.gpu(agent.pci_id, gfx="" if corrected else agent.gfx, apu=agent.integrated)
            reported = "" if true.gfx == agent.gfx else agent.gfx
            yield replace(agent, index=index, gfx=true.gfx, integrated=true.integrated, reported_gfx=reported)
