"""What a pickle needs in order to load."""

import io
import pickle


def our_names_in(data):
    """The functions and classes of our packages that it refers to."""
    names = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("mlx_"):
                names.add(f"{module}.{name}")
            return super().find_class(module, name)

    Recorder(io.BytesIO(data)).load()
    return names
