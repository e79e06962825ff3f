import numpy as np

from kiosk.evaluation.protocol import read_protocol
from kiosk.frames import Frame
from tools import peers


def test_rank_1_candidates_equal_opencv_predictions(read_dataset, write_manifest):
    protocol = read_protocol(
        *(write_manifest(name, read_dataset("orl", name, slice(12))) for name in ("enroll", "probes"))
    )
    labels = np.array([protocol.people.index(sample.person) for sample in protocol.references])
    for name, create_recogniser in peers.OPENCV_FACTORIES.items():
        recogniser = create_recogniser()
        recogniser.train([sample.load_frame().color[..., 0].copy() for sample in protocol.references], labels)
        expected = [
            recogniser.predict(sample.load_frame().color[..., 0].copy())[0] for sample in protocol.attempts
        ]
        assert peers.run_opencv_recogniser(name, protocol).scores.argmax(1).tolist() == expected


def test_peer_error_rate_counts_a_probe_without_a_face(read_dataset, write_manifest, tmp_path):
    references = read_dataset("rap3df", "enroll", slice(3))
    blank_probe = {"person": references[0]["person"], "frame": Frame(np.zeros((120, 120, 3), np.uint8))}
    write_manifest("enroll", references)
    write_manifest("probes", [*references, blank_probe])
    assert peers.measure_rank1_error_rate(tmp_path) == 0.25
