"""What each request does. These run on the network loop, so whatever is slow is awaited."""

import asyncio
import contextlib
import logging
import math
import secrets
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec.structs import asdict

from holoserve.calibration.bench import Bench
from holoserve.optics.levels import Levels
from holoserve.pipeline.sections import Pattern
from holoserve.protocol import messages
from holoserve.protocol.arrays import payload_bytes
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.maps import join_maps
from holoserve.server.displays.presenter import Presenter
from holoserve.server.displays.schedule import SEQUENCE_BYTES, Player, Upload
from holoserve.server.encoding import Encoding, Job
from holoserve.server.frame_log import Arrival, Entry, FrameLog
from holoserve.server.network.events import Events
from holoserve.server.network.frame_reader import FrameReader
from holoserve.server.network.latest import Latest, Sent
from holoserve.server.network.sessions import Session, Sessions
from holoserve.server.network.shared_memory import Slot
from holoserve.server.queues import Worker
from holoserve.server.settings import Settings, describe_changes

RELY_ON_SETTINGS = (messages.Show, messages.ShowPattern, messages.Play, messages.Configure, messages.Save)
UNANNOUNCED = (messages.Status, messages.Lease)  # a monitor would fill the log, and a lease comes before the name


log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Call[Asked: messages.Request]:
    session: Session
    request: Asked
    parts: list[memoryview]
    received_at: float


@dataclass(frozen=True)
class Reply:
    fields: dict[str, Any] = field(default_factory=dict)
    arrays: Sequence[Any] = ()


def _kind_of(pattern: Pattern) -> str:
    return "black" if pattern.name == "black" else f"pattern {pattern.name}"


class FrameFailed(HoloserveError):
    """Of a frame that was accepted, so the frame log has it already."""


def _array_reply(array: Levels, **fields: Any) -> Reply:
    return Reply({**fields, "shape": array.shape, "dtype": array.dtype.name}, [array])


@dataclass
class Operations:
    sessions: Sessions
    settings: Settings
    encoding: Encoding
    presenter: Presenter
    frames: FrameLog
    events: Events
    bench: Bench | None
    facts: dict[str, Any]

    def __post_init__(self) -> None:
        self._reader = FrameReader(self.settings.pipeline.backend.pin)
        self._builder, self._camera, self._settings_turn = Worker("build"), Worker("camera"), asyncio.Lock()
        self._start_id, self._stopped = secrets.token_hex(4), False
        self._player: Player | None = None  # the latest
        self._blanked_at, self._overtaken = -math.inf, deque[int | str](maxlen=256)
        self._latest = Latest(None, self.settings.pipeline.rig.idle)
        self._started_at, self._refused = time.perf_counter(), 0

    async def answer(self, call: Call[Any]) -> Reply:
        session, request = call.session, call.request
        if request.client:
            session.name = messages.printable(request.client, messages.MAX_NAME_CHARACTERS)
        if not session.announced and not isinstance(request, UNANNOUNCED):
            session.announced = True
            log.info("%s has connected.", session.name)
        try:
            return await self._answer_if_settings_stand(call)
        except HoloserveError as error:
            if not isinstance(error, FrameFailed):
                self._refused += isinstance(request, messages.Show | messages.ShowPattern)
                self.frames.errors.note(error, session.name)
            raise

    async def _answer_if_settings_stand(self, call: Call[Any]) -> Reply:
        """A client echoes the last `unsaved_tag` that it got, which shows whether a restart has lost its settings."""
        start_id, _, digest = (tag := call.request.unsaved_tag or "").partition(":")
        lost = bool(tag) and start_id != self._start_id and digest != self.settings.digest
        if lost and isinstance(call.request, RELY_ON_SETTINGS):
            cause = "The server has restarted, and settings that weren't saved are no longer in force"
            raise HoloserveError("settings_lost", f"{cause}. Make a new client, and set them again.")
        reply = await OPERATIONS[type(call.request)](self, call)
        if lost or self.settings.unsaved:
            reply.fields["unsaved_tag"] = tag if lost else f"{self._start_id}:{self.settings.digest}"
        return reply

    def end(self, session: Session) -> None:
        if session.hold and session.hold.blank_if_lost:
            self._show_black(session, time.perf_counter())
        if session.announced:
            log.info("%s has left.", session.name)
        self._latest.leave_slot_of(session)
        session.end()

    def close(self) -> None:
        self._builder.close()
        self._camera.close()

    async def show(self, call: Call[messages.Show]) -> Reply:
        self._latest.notice_reuse(call.session, call.request)
        if call.request.sequence is not None:
            return await self._upload(call)
        self._check_may_show(call.session)
        parts, slot = list(call.parts), call.session.slots.get(call.request.slot or "")
        job = self._reader.job(call.session, call.request, call.parts, self.settings.pipeline)
        entry = self._submit(call, job, self._arrival(call, call.request.kind), overtaken := self._was_overtaken(call))
        if not overtaken:
            self._latest = self._latest.followed_by(entry, Sent(call.request, parts, slot, job.stream))
        del job, parts  # neither a GPU's copy of the frame nor its message need last until the reply
        if call.request.reuse and call.request.slot and (freed := call.session.slots[call.request.slot].freed):
            await asyncio.wrap_future(freed)
        return await self._receipt(call, entry)

    async def pattern(self, call: Call[messages.ShowPattern]) -> Reply:
        self._check_may_show(call.session)
        pipeline, named = self.settings.pipeline, call.request.pattern
        pattern = pipeline.rig.idle if named is None else messages.convert(named, Pattern, "bad_request", "Bad pattern")
        with self._builder.room():
            frame = await self._builder.run(partial(pipeline.pattern, pattern))
        self._check_may_show(call.session)
        overtaken = self._was_overtaken(call) or self._blanked_at > call.received_at
        entry = self._submit(call, Job(frame, pipeline), self._arrival(call, _kind_of(pattern)), overtaken)
        if not overtaken:
            self._latest = Latest(entry, pattern)
        return await self._receipt(call, entry)

    async def blank(self, call: Call[messages.Blank]) -> Reply:
        """Black is the safe state, so anyone may ask for it at any time."""
        request, holder = call.request, self.sessions.holder
        if isinstance(request, messages.Stop):
            self._stopped = True
            log.info("%s stopped the panel.", call.session.name)
        if request.overtakes is not None:
            self._overtaken.append(request.overtakes)
        if holder and holder.hold and holder is not call.session:
            its_own = request.hold is not None and request.hold == holder.hold.id
            holder.hold, holder.hold_lost = holder.hold if its_own else None, not its_own
        return await self._receipt(call, self._show_black(call.session, call.received_at))

    async def resume(self, call: Call[messages.Resume]) -> Reply:
        self._stopped = False
        log.info("%s resumed.", call.session.name)
        return Reply()

    async def fate(self, call: Call[messages.Fate]) -> Reply:
        return Reply(asdict(self.frames.receipt(self.frames.find(call.request.frame))))

    async def hold(self, call: Call[messages.Hold]) -> Reply:
        self.sessions.check_panel_is_free(call.session)
        call.session.hold = call.request
        await self._earlier_frames()
        return Reply()

    async def unhold(self, call: Call[messages.Unhold]) -> Reply:
        held, call.session.hold, call.session.hold_lost = call.session.hold, None, False
        if not held:
            cause = "another client blanked it, or this connection was lost"
            raise HoloserveError("hold_lost", f"The panel was not held throughout: {cause}. Repeat the exposure.")
        return Reply()

    async def play(self, call: Call[messages.Play]) -> Reply:
        self._check_may_show(call.session)
        request, upload = call.request, call.session.upload
        if upload is None or not request.length == upload.length == len(upload.cycles):
            cause = f"The server has {len(upload.cycles) if upload else 0} of {request.length} frames"
            raise HoloserveError("bad_sequence", f"{cause}. Upload them again.")
        if upload.pipeline is not self.settings.pipeline:
            raise HoloserveError("bad_sequence", "The rig has changed since the sequence was encoded. Upload it again.")
        player = Player(upload.cycles, upload.pipeline, request.refreshes, request.repeats, call.session.name)
        call.session.player = player
        self._stop_playing()
        earlier, self._player = self._earlier_frames(), player
        await earlier
        if player.stopping or self._was_overtaken(call):
            player.end()
        else:
            self._latest = Latest(None, "it is part of a sequence")
            call.session.stream = upload.stream.branch()
            self.presenter.offer(player)
        return Reply()

    async def played(self, call: Call[messages.Played]) -> Reply:
        if (player := call.session.player) is None:
            raise HoloserveError("bad_request", "This connection has played no sequence.")
        await asyncio.wrap_future(player.ended)
        if player.error:
            raise HoloserveError(player.error.code, player.error.message)
        return Reply(asdict(player.report))

    async def configure(self, call: Call[messages.Configure]) -> Reply:
        self.sessions.check_panel_is_free(call.session)
        rig = call.request.rig
        with self._builder.room(sum(map(len, call.parts))):
            sections = rig | {"calibration": join_maps(rig.get("calibration", {}), call.parts)}
            async with self._settings_turn:
                successor = await self._builder.run(partial(self.settings.prepare, sections))
                self.sessions.check_panel_is_free(call.session)  # a hold or a sequence may have begun meanwhile
                changes = describe_changes(self.settings.pipeline.rig, successor.rig)
                self.settings.adopt(successor)
                self.presenter.set_black(successor)
                log.info("%s set %s (revision %d).", call.session.name, changes, successor.revision)
                await asyncio.wait([keeping := asyncio.create_task(self._builder.run(self.settings.keep))])
        try:
            if call.request.redraw:
                await self._redraw(call)
        except HoloserveError as error:
            cause = "The change is in force for later frames, but the one on the panel was not encoded again"
            raise HoloserveError("not_redrawn", f"{cause}. {error}") from None
        finally:
            keeping.result()
        return Reply({"revision": successor.revision})

    async def save(self, call: Call[messages.Save]) -> Reply:
        with self._builder.room():
            async with self._settings_turn:
                saved = await self._builder.run(self.settings.save)
        log.info("%s saved %s.", call.session.name, ", ".join(saved["changed"]) or "nothing new")
        return Reply(saved)

    async def calibration(self, call: Call[messages.Calibration]) -> Reply:
        with self._builder.room():
            async with self._settings_turn:
                return Reply(*await self._builder.run(self.settings.calibration))

    async def snapshot(self, call: Call[messages.Snapshot]) -> Reply:
        frame, levels = self.presenter.snapshot(call.request.form)
        return _array_reply(levels, frame=frame)

    async def capture(self, call: Call[messages.Capture]) -> Reply:
        rig, bench, request = self.settings.pipeline.rig, self.bench, call.request
        if bench is None:
            raise HoloserveError("no_camera", "This server has no simulated bench. Start it with --bench.")
        if request.laser >= len(rig.beams):
            raise HoloserveError("bad_request", f"There is no laser {request.laser}. They count from 0.")
        beam, moment = rig.beams[request.laser].flipped(rig.flipped_axes), bench.moment(time.perf_counter())
        with self._camera.room():
            capture = partial(bench.capture, moment, request.laser, beam, request.exposure, request.plane)
            return _array_reply(await self._camera.run(capture))

    async def status(self, call: Call[messages.Status]) -> Reply:
        states = {
            "configuring": self._builder.busy,
            "held": self.sessions.holder is not None,
            "playing": any(one.playing for one in self.sessions.values()),
            "stopped": self._stopped,
            "screen_fault": self.presenter.screen_fault,
            "clients": list(dict.fromkeys(one.name for one in self.sessions.values())),
            "refused": self._refused,
            "start_id": self._start_id,
            "uptime_s": round(time.perf_counter() - self._started_at, 3),
        }
        return Reply(self.facts | self.settings.describe() | states | self.frames.statistics())

    async def subscribed(self, call: Call[messages.Subscribed]) -> Reply:
        await self.events.subscription(call.request.topic)
        return Reply()

    async def lease(self, call: Call[messages.Lease]) -> Reply:
        leased = [slot for session in self.sessions.values() for slot in session.slots.values()]
        slot = Slot.create(call.request.nbytes, leased, self.settings.pipeline.backend.pin)
        call.session.slots[slot.name] = slot
        return Reply({"slot": slot.name, "nonce": slot.nonce})

    async def release(self, call: Call[messages.Release]) -> Reply:
        self._latest.leave_slot_of(call.session)
        call.session.release(call.request.slot)
        return Reply()

    async def _upload(self, call: Call[messages.Show]) -> Reply:
        session, show = call.session, call.request
        with self._builder.room(payload_bytes(show)):
            if show.sequence == 0:
                session.upload = Upload(self.settings.pipeline, session.stream.branch())
            if (upload := session.upload) is None or show.sequence != upload.length:
                raise HoloserveError("bad_sequence", "A sequence's frames go in order, from 0, on one connection.")
            job = self._reader.job(session, show, call.parts, self.settings.pipeline)
            nbytes = math.prod(job.pipeline.cycle_shape(job.frame)) * job.pipeline.rig.level_dtype.itemsize
            if nbytes + sum(one.upload.nbytes for one in self.sessions.values() if one.upload) > SEQUENCE_BYTES:
                job.release()
                cause = f"Sequences may hold {SEQUENCE_BYTES} bytes of levels in all, and this one is full"
                raise HoloserveError("too_large", f"{cause} at {upload.length} frames. Play it in parts.")
            upload.length, upload.nbytes = upload.length + 1, upload.nbytes + nbytes
            await self._builder.run(lambda: upload.cycles.append(self.encoding.encode_ahead(job)))
        return Reply({"busy_slots": session.busy_slots(self._latest.slot)})

    async def _redraw(self, call: Call[messages.Configure]) -> None:
        """Return once the panel is black, or has its latest input as the rig in force encodes it.

        Whatever is awaited here may let in a blank or a newer frame, so each step looks at the latest afresh.
        """
        wanted = self.settings.pipeline.revision
        while not (latest := self._latest).is_black:
            entry, source, pipeline = latest.entry, latest.source, self.settings.pipeline
            if entry and not entry.landed.done():
                await asyncio.wrap_future(entry.landed)
            if entry and entry.revision >= wanted and entry.state == "presented":
                return
            if latest is not self._latest or source is not latest.source:
                continue
            # A frame that met a fault of the screen after it was presented is still there once that has passed.
            if entry and entry.error and (entry.state == "failed" or self.presenter.screen_fault):
                raise entry.error
            if isinstance(source, str):
                raise HoloserveError("not_redrawn", f"It isn't kept, since {source}. Send it again.")
            if isinstance(source, Pattern):
                with self._builder.room():
                    job = Job(await self._builder.run(partial(pipeline.pattern, source)), pipeline)
                if latest is not self._latest:
                    continue
                kind = _kind_of(source)
            else:
                job, kind = source.job(self._reader, pipeline), source.show.kind
            self._check_may_show(call.session)
            self._stop_playing()
            arrival = entry.arrival if entry else self._arrival(call, kind)
            self.encoding.submit(entry := self.frames.accept(pipeline, time.perf_counter(), arrival), job)
            self._latest = Latest(entry, source)

    def _arrival(self, call: Call[Any], kind: str) -> Arrival:
        return self.frames.arrival(call.session.name, kind, call.received_at)

    def _check_may_show(self, session: Session) -> None:
        if self._stopped:
            raise HoloserveError("stopped", "The panel is stopped, and stays black until `holoserve resume`.")
        self.sessions.check_panel_is_free(session)

    def _was_overtaken(self, call: Call[Any]) -> bool:
        """Whether its own client sent a blank after it, which came first by another connection."""
        return call.request.id in self._overtaken

    def _stop_playing(self) -> None:
        if self._player:
            self._player.stopping = True

    def _earlier_frames(self) -> Awaitable[Any]:
        """Done once none of them can still reach the panel."""
        ending = [self._player.ended] if self._player and self._player.stopping else []
        return asyncio.gather(*map(asyncio.wrap_future, [*self.frames.in_flight(), *ending]))

    def _submit(self, call: Call[Any], job: Job, arrival: Arrival, overtaken: bool) -> Entry:
        entry = self.frames.accept(job.pipeline, call.received_at, arrival)
        if overtaken:
            self.encoding.drop(entry, job)
        else:
            self._stop_playing()
            self.encoding.submit(entry, job)
        return entry

    def _show_black(self, session: Session, received_at: float) -> Entry:
        self._stop_playing()
        self._blanked_at, pipeline = max(self._blanked_at, received_at), self.settings.pipeline
        entry = self.frames.accept(pipeline, received_at, self.frames.arrival(session.name, "black", received_at))
        self._latest = Latest.black(entry)
        self.encoding.blank(entry, pipeline)
        return entry

    async def _receipt(self, call: Call[Any], entry: Entry) -> Reply:
        wait = call.request.wait
        if wait != "accepted":
            await asyncio.wrap_future(entry.landed)
        while wait == "settled" and (left_s := entry.time_to_settle_s()) > 0:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(asyncio.wrap_future(entry.replaced), left_s)
        if entry.error:
            raise FrameFailed(entry.error.code, entry.error.message)
        receipt = self.frames.receipt(entry, settling=wait == "settled")
        return Reply({**asdict(receipt), "busy_slots": call.session.busy_slots(self._latest.slot)})


OPERATIONS: dict[type[messages.Request], Callable[[Operations, Any], Awaitable[Reply]]] = {
    messages.Show: Operations.show,
    messages.ShowPattern: Operations.pattern,
    messages.Blank: Operations.blank,
    messages.Stop: Operations.blank,
    messages.Resume: Operations.resume,
    messages.Fate: Operations.fate,
    messages.Hold: Operations.hold,
    messages.Unhold: Operations.unhold,
    messages.Play: Operations.play,
    messages.Played: Operations.played,
    messages.Configure: Operations.configure,
    messages.Save: Operations.save,
    messages.Calibration: Operations.calibration,
    messages.Snapshot: Operations.snapshot,
    messages.Capture: Operations.capture,
    messages.Status: Operations.status,
    messages.Subscribed: Operations.subscribed,
    messages.Lease: Operations.lease,
    messages.Release: Operations.release,
}
