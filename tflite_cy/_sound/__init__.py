"""From a sound file or a microphone's chunks to the windows that a model takes."""
