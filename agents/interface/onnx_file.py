"""Opens a model that is an ONNX file, and reads the description and the checksum that gridloop stores in it."""

import json
import os
from typing import Any

import onnxruntime

from agents.interface.model_file import ModelError, check_checksum, check_format, checksum

CHECKSUM_KEY, CHECKSUM_PLACEHOLDER = "gridloop.sha256", b"-" * 64


def with_checksum(content: bytes) -> bytes:
    """The file with its own checksum in place of the placeholder."""
    return content.replace(CHECKSUM_PLACEHOLDER, checksum(content).encode())


def open_session(content: bytes, remedy: str) -> onnxruntime.InferenceSession:
    """The network in `content`, on one thread. It can read no other file. Raises ModelError, with the `remedy`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
    try:
        return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    except Exception as error:
        external = "external" in str(error).lower() or os.devnull in str(error)
        cause = "its weights are in a second file" if external else "it is damaged, or not an ONNX file"
        raise ModelError(f"{cause}; {remedy}") from error


def description(session: onnxruntime.InferenceSession, content: bytes, key: str) -> dict[str, Any]:
    """The JSON object that the file has as its metadata `key`.

    Raises ModelError for another format or a wrong checksum, and KeyError if the file lacks that metadata.
    """
    metadata = session.get_modelmeta().custom_metadata_map
    about = json.loads(metadata[key])
    check_format(about["format"])
    stated = metadata[CHECKSUM_KEY]
    check_checksum(content.replace(stated.encode(), CHECKSUM_PLACEHOLDER), stated)
    return about
