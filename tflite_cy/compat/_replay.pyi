from typing import final

from typing_extensions import Never

@final
class Replay:
    def __init__(self, *args: Never, **kwargs: Never) -> None: ...
