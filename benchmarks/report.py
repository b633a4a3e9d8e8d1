def row(label: str, measured: str, aim: str = "") -> None:
    print(f"{label:<62} {measured}{f'   (aim: {aim})' if aim else ''}", flush=True)
