"""Figures and names as a terminal and a page both show them."""


def size(number: int) -> str:
    unit, factor = next(
        pair for pair in (("MB", 10**6), ("kB", 10**3), ("B", 1)) if number >= pair[1] or pair[1] == 1
    )
    return f"{number / factor:.{int(factor > 1)}f} {unit}"


def shortened(name: str, longest: int = 36) -> str:
    """Its end, where exporters put what is special to a name."""
    return name if len(name) <= longest else f"...{name[3 - longest :]}"


def metric(name: str, value: float) -> str:
    return f"{value:.2f}{' dB' if name.startswith('PSNR') else '%'}"
