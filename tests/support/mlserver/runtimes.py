"""Custom runtimes. Imported by MLServer, in its own environment."""

import numpy as np
from mlserver import MLModel
from mlserver.codecs import Base64Codec, DatetimeCodec, NumpyCodec, PandasCodec, StringCodec
from mlserver.types import InferenceResponse

CODECS = {"str": StringCodec, "base64": Base64Codec, "datetime": DatetimeCodec}


class Echo(MLModel):
    """Decodes each input with MLServer's own codec, and encodes it again."""

    async def predict(self, payload):
        outputs = []
        for tensor in payload.inputs:
            codec = CODECS.get(tensor.parameters.content_type, NumpyCodec)
            outputs.append(codec.encode_output(tensor.name, codec.decode_input(tensor)))
        return InferenceResponse(model_name=self.name, model_version=self.version, outputs=outputs)


class Frame(MLModel):
    async def predict(self, payload):
        return PandasCodec.encode_response(self.name, self.decode_request(payload))


class RowSum(MLModel):
    """Fails on any batch that holds a 7."""

    async def predict(self, payload):
        rows = NumpyCodec.decode_input(payload.inputs[0])
        if (rows == 7).any():
            raise ValueError("seven")
        total = NumpyCodec.encode_output("total", np.sum(rows, axis=1) * int(self.version))
        return InferenceResponse(model_name=self.name, model_version=self.version, outputs=[total])
