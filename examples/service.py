"""A FastAPI service that sheds load when it is full, and swaps its model with no failed request.

    pip install fastapi uvicorn
    python service.py MODEL.tflite

POST /predict takes the input as a JSON array. POST /reload reads the model's file again. It
listens on 127.0.0.1:8000.
"""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import Body, FastAPI, HTTPException

import tflite_cy as tfl


def create_app(path: str, max_queue: int = 64, **options: Any) -> FastAPI:
    pool = tfl.Pool(path, max_queue=max_queue, **options)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with pool:
            yield

    app = FastAPI(lifespan=lifespan)

    @app.post("/predict")
    async def predict(values: Annotated[list[Any], Body()]) -> dict[str, Any]:
        try:
            results = await pool.predict_async(values)
        except tfl.PoolFull as error:
            raise HTTPException(503, str(error), {"Retry-After": "1"}) from error
        except (tfl.ShapeError, tfl.DTypeError) as error:
            raise HTTPException(422, str(error)) from error
        if isinstance(results, tfl.Outputs):
            return {"outputs": [result.tolist() for result in results]}
        return {"outputs": [results.tolist()]}

    @app.post("/reload")
    async def reload() -> dict[str, Any]:
        try:
            await asyncio.to_thread(pool.reload, path)
        except (OSError, ValueError, tfl.TFLiteError) as error:
            raise HTTPException(409, f"the old model is still serving: {error}") from error
        return {"inputs": {x.name: x.shape for x in pool.model.inputs}}

    return app


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    import uvicorn

    uvicorn.run(create_app(sys.argv[1]), host="127.0.0.1", port=8000)
