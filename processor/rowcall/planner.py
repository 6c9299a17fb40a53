"""Turns a spec and a frame into a plan, finding every mistake that can be found for free."""

import logging
import secrets
from importlib import import_module

import msgspec
import pyarrow as pa

from rowcall.adapters.frame import Frame
from rowcall.columns import Column, check_new_columns, find_column
from rowcall.ledger.charges import plan_charges
from rowcall.ledger.shares import share_of_one_executor
from rowcall.placement import HERE, Placement
from rowcall.plan import Plan, new_columns
from rowcall.resolve import Resolved
from rowcall.spec import Spec
from rowcall.store.database import Database
from rowcall.store.location import Location, PrivateStore, named_store
from rowcall_connectors.endpoints import HttpEndpoint
from rowcall_connectors.errors import ConfigError

_STREAMS_KEEP_S = 3600
_log = logging.getLogger("rowcall")


def make_plan(
    resolved: Resolved, frame: Frame, private: PrivateStore, *, on_driver: bool = False
) -> Plan:
    spec, version = resolved.spec, resolved.version
    check_new_columns(frame, new_columns(spec.output, spec.details))
    when = _when(spec, frame)
    key = [find_column(frame, name, "key") for name in spec.key]
    # Imported by name, so that a run loads only the type of model that it uses.
    inputs, task = import_module(f"rowcall.tasks.{resolved.type}").plan_task(resolved, frame)
    target, channel = resolved.reached
    identity = [target.address, target.serves, str(version), task.identity]
    if isinstance(resolved.endpoint, HttpEndpoint):
        identity += resolved.endpoint.routing()
    placement = HERE if on_driver else frame.placement
    if placement.streams:
        # Keys of its own, so that no answer that a batch run counts on expires.
        identity.append("stream")
    store, limits = _store(spec, private, placement), spec.limits
    if placement.on_cluster and store.per_executor:
        limits = share_of_one_executor(spec, placement.most_executors, cap_is_kept=private.of_job)
        if task.stores and not private.of_job:
            _warn_once(private)
    format_bytes = len(msgspec.json.encode(task.identity))
    run = secrets.randbits(62)
    return Plan(
        run=run,
        model=None if version is None else version.name,
        version=None if version is None else version.version,
        identity=msgspec.json.encode(identity, order="sorted"),
        task=task,
        channel=channel,
        store=store,
        limits=limits,
        price=spec.price,
        charges=plan_charges(spec, resolved.type, limits, format_bytes),
        budget=run,
        resumes=not on_driver,
        keep_s=_STREAMS_KEEP_S if placement.streams else None,
        inputs=inputs,
        when=when,
        key=key,
        output=spec.output,
        details=spec.details,
    )


def _when(spec: Spec, frame: Frame) -> Column | None:
    if spec.when is None:
        return None
    column = find_column(frame, spec.when, "when")
    if not (pa.types.is_boolean(column.type) or pa.types.is_null(column.type)):
        raise ConfigError(f"when needs a boolean column, but {str(column)!r} is {column.type}.")
    return column


def _store(spec: Spec, private: PrivateStore, placement: Placement) -> Location:
    if spec.store is None:
        return private.on_this_machine if placement.sees_our_files else private.on_each_executor
    location = named_store(spec.store)
    if not (placement.sees_our_files or location.is_postgres):
        raise ConfigError(
            "store: Spark's tasks run elsewhere and cannot share a file. Use a postgresql:// URL."
        )
    Database(location).close()
    return location


def _warn_once(private: PrivateStore) -> None:
    if not private.warned:
        private.warned = True
        _log.warning(
            "Each executor keeps its own answers, so a second action on this result may pay again. "
            "Write the result once and read it back, or set `store` to a postgresql:// URL."
        )
