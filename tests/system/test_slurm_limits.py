from raykt.system.resources import get_cpu_count, get_memory_limit

GIB = 2**30


def test_slurm_allocation_overrides_host_resources(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 128)
    assert (get_cpu_count(), get_memory_limit(1024 * GIB)) == (128, 1024 * GIB)
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "6")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "1024")
    assert (get_cpu_count(), get_memory_limit(1024 * GIB), get_memory_limit(GIB)) == (6, 6 * GIB, GIB)
