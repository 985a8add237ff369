"""The Java runtime for the broker, and the class data sharing (CDS) archive that halves its startup time."""

import hashlib
import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from claimwatch.infra.local_stack.download_cache import ensure_cached, get_cache_directory, is_complete
from claimwatch.infra.local_stack.errors import StackError
from claimwatch.infra.local_stack.executables import build_server_environment, get_major_version
from claimwatch.infra.local_stack.server_directory import ServerDirectory, read_text_or_empty

MIN_MAJOR_VERSION = 17
DOWNLOAD_MAJOR_VERSION = 21


def find_java(directory: ServerDirectory) -> Path:
    """Return the installed `java` if it is at least `MIN_MAJOR_VERSION`. Otherwise download one from conda-forge."""
    java_home = os.environ.get("JAVA_HOME")
    for candidate in (java_home and f"{java_home}/bin/java", shutil.which("java")):
        if candidate and get_major_version(Path(candidate)) >= MIN_MAJOR_VERSION:
            return Path(candidate).resolve()

    def download_java(prefix: Path) -> None:
        directory.report_progress(f"Downloading Java {DOWNLOAD_MAJOR_VERSION} (once)")
        from claimwatch.infra.local_stack import conda

        conda.install_package(f"openjdk {DOWNLOAD_MAJOR_VERSION}.*", prefix, f"Java {DOWNLOAD_MAJOR_VERSION}")

    prefix = ensure_cached(get_cache_directory() / f"openjdk-{DOWNLOAD_MAJOR_VERSION}", download_java, ["bin/java"])
    return (prefix / "bin/java").resolve()


def prepare_class_options(directory: ServerDirectory, java: Path, jars: list[Path]) -> list[str]:
    """Return the JVM options that load `jars`, through a CDS archive if one exists for these versions of the files.

    Otherwise the options make the broker list the classes that it loads, and a forked process builds the archive for
    the next start. That process is in the broker's process group and exits with it, so it delays no start or stop.
    """
    classpath_options = ["-cp", os.pathsep.join(map(str, jars))]
    cache_key = repr([(str(path), path.stat().st_mtime_ns) for path in (java, *jars)])
    archive_directory = get_cache_directory() / f"classes-{hashlib.sha256(cache_key.encode()).hexdigest()[:12]}"
    archive = archive_directory / "classes.jsa"
    if is_complete(archive_directory):
        return [*classpath_options, f"-XX:SharedArchiveFile={archive}"]  # Java ignores a missing or invalid archive.
    loaded_classes = directory.run / "classes"

    def build_archive(_: Path) -> None:
        class_list, temporary_archive = archive_directory / "classes.txt", archive_directory / "classes.new"
        complete_lines = read_text_or_empty(loaded_classes).rpartition("\n")[0] + "\n"
        class_list.write_text(complete_lines, encoding="utf-8")
        options = [
            "-Xshare:dump",
            f"-XX:SharedClassListFile={class_list}",
            f"-XX:SharedArchiveFile={temporary_archive}",
        ]
        command = [str(java), *options, "-XX:+UseSerialGC", "-XX:-UsePerfData", *classpath_options]
        result = subprocess.run(command, env=build_server_environment(), capture_output=True, close_fds=False)
        if result.returncode == 0:
            with temporary_archive.open("rb") as file:
                os.fsync(file)
            temporary_archive.rename(archive)

    broker_pid = os.getpid()
    if os.fork() == 0:
        try:
            os.nice(19)
            while os.getppid() == broker_pid and not directory.ready.exists():
                time.sleep(0.1)
            if os.getppid() == broker_pid:
                time.sleep(2)  # The first client requests load more classes.
                with suppress(StackError):  # A read-only cache only slows the next start.
                    ensure_cached(archive_directory, build_archive)
        finally:
            os._exit(0)
    return [*classpath_options, f"-XX:DumpLoadedClassList={loaded_classes}"]
