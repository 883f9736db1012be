from typing import final

from tflite_cy._session.graph import Graph

@final
class Caller: ...

@final
class TakenView: ...

@final
class RaceGuard:
    def __init__(self, graph: Graph) -> None: ...
