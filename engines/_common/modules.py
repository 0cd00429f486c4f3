"""Finding PKCS#11 modules on this machine, and saying how to install SoftHSM."""

import os
import platform
import re
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

SEARCH_PATH_VARIABLE = "CRYPTOFRAME_MODULE_PATH"
SOFTHSM = "softhsm2"

_SOFTHSM_INSTALLERS = {
    "debian": "sudo apt-get install softhsm2",
    "fedora": "sudo dnf install softhsm",
    "rhel": "sudo dnf install softhsm",
    "suse": "sudo zypper install softhsm",
    "arch": "sudo pacman -S softhsm",
    "alpine": "sudo apk add softhsm",
    "darwin": "brew install softhsm",
    "freebsd": "sudo pkg install softhsm2",
}


def find_module(name: str, directories: list[Path] | None = None) -> Path | None:
    """Find a module by RFC 7512's `module-name`, which has any case and no `lib` or suffix."""
    pattern = re.compile(rf"(lib)?{re.escape(name)}\.(so|dylib)", re.IGNORECASE)
    for directory in directories or module_directories():
        for path in sorted(directory.glob("*")):
            if pattern.fullmatch(path.name):
                return path
    return None


def installed_modules() -> list[Path]:
    """Return SoftHSM's module, and those in the folders that hold nothing but modules."""
    folders = (each for each in module_directories() if each.name == "pkcs11")
    found = [find_module(SOFTHSM), *(path for each in folders for path in sorted(each.glob("*")))]
    # p11-kit's trust store holds no keys, and is installed nearly everywhere.
    return [path for path in found if path and not path.name.startswith("p11-kit-trust")]


def token_modules() -> list[Path]:
    """Return each installed module that can show tokens without further configuration."""
    needs_setup = "pkcs11-spy|onepin-" + (
        "" if "P11_KIT_SERVER_ADDRESS" in os.environ else "|client"
    )
    useful = (path for path in installed_modules() if not re.search(needs_setup, path.name))
    return list({path.resolve(): path for path in useful if path.is_file()}.values())


def module_directories() -> list[Path]:
    if configured := os.environ.get(SEARCH_PATH_VARIABLE):
        return [Path(each) for each in configured.split(os.pathsep) if each]
    architecture = sysconfig.get_config_var("MULTIARCH") or f"{platform.machine()}-linux-gnu"
    roots = [f"/usr/lib/{architecture}", "/usr/lib64", "/usr/lib", "/usr/local/lib"]
    roots += ["/opt/homebrew/lib", f"{sys.prefix}/lib"]
    return [Path(root, folder) for root in roots for folder in ("pkcs11", "softhsm", "", "nss")]


def how_to_install_softhsm() -> str:
    systems = [sys.platform.rstrip("0123456789")]
    with suppress(OSError):
        release = platform.freedesktop_os_release()
        systems += [release["ID"], *release.get("ID_LIKE", "").split()]
    for system in systems:
        if system in _SOFTHSM_INSTALLERS:
            return f"install SoftHSM with `{_SOFTHSM_INSTALLERS[system]}`"
    return "install your system's SoftHSM 2 package"
