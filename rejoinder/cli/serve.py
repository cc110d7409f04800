"""`rejoinder serve`."""

import gc
import signal
from argparse import Namespace

lazy import uvicorn

from ..bank.feedback import FeedbackLog
from ..hardware import limit_kernel_caches
from ..inference.ranker import Ranker
from .common import load_predictor, load_standalone_ranker, require_extra
from .startup import pause_garbage_collection
lazy from ..serving.auth import normalize_origin, read_api_key
lazy from ..serving.runtime import UVICORN_OPTIONS
lazy from ..serving.server import build_server
lazy from ..serving.watched_bank import WatchedBank

_SHUTDOWN_TIMEOUT_SECONDS = 20


def run(args: Namespace) -> None:
    require_extra("serve", "fastapi", "uvicorn", "prometheus_client")
    api_key = read_api_key(args.host)
    cors_origins = [normalize_origin(origin) for origin in args.cors_origins]  # Fail before the model is loaded.
    with pause_garbage_collection():
        limit_kernel_caches()
        predictor = load_standalone_ranker(args) or load_predictor(args)
        watched_bank = None
        if args.bank:
            ranker = predictor if isinstance(predictor, Ranker) else Ranker(predictor.model)
            watched_bank = WatchedBank(args.bank, ranker)
        feedback_log = FeedbackLog(args.feedback) if args.feedback else None
        app = build_server(predictor, watched_bank, feedback_log, api_key, cors_origins)
        gc.collect()
    signal.signal(signal.SIGTERM, lambda *_: None)  # uvicorn finishes its requests, and then raises the signal again.
    uvicorn.run(
        app, host=args.host, port=args.port, timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS, **UVICORN_OPTIONS
    )
