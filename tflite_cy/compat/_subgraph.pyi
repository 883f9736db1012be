from typing import final

@final
class Subgraph: ...
