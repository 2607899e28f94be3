"""Make up a month from a seed: every event and decision in it, and every page that is right."""

import random
from collections import Counter
from dataclasses import dataclass, field

from tests.month import stories
from tests.month.scene import DoesNotFit, Event, Page, Pause, Scene
from tests.month.world import DAY, HOUR, MINUTE, OVERDUE, World, make_world


@dataclass
class Month:
    world: World
    scenes: list[Scene] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)  # in the order of their arrival
    pauses: list[Pause] = field(default_factory=list)
    pages: list[Page] = field(default_factory=list)
    told: Counter = field(default_factory=Counter)

    def only_the_jobs_of(self, story):
        """A month that is quick to play, with just the first pipeline to which this happens."""
        pipeline = next(scene.pipeline for scene in self.scenes if scene.name == story)
        scenes = [scene for scene in self.scenes if scene.pipeline is pipeline]
        names, owners = {job.name for job in pipeline.jobs}, {job.owner for job in pipeline.jobs}
        events = [event for event in self.events if event.fields["job"] in names]
        pauses = [pause for pause in self.pauses if pause.job in names or pause.owner in owners]
        return Month(self.world, scenes, events, pauses, [page for scene in scenes for page in scene.pages])


def generate(seed, size):
    """Odd seeds have Kafka's append time, and even ones do not."""
    rng = random.Random(seed)
    world = make_world(rng, size, append_time=seed % 2 == 1)
    month = Month(world)
    for owner, holiday in world.holidays.items():
        month.pauses.append(Pause(world.up(holiday.since - 12 * HOUR), holiday, owner=owner))
    for pipeline in world.pipelines:
        _live(month, rng, pipeline)
    month.events.sort(key=lambda event: event.arrives)
    return month


def _live(month, rng, pipeline):
    world, index, calm_until = month.world, 0, 0
    trouble = world.size.trouble * min(1, 2 * world.size.days / len(pipeline.slots))
    while index < len(pipeline.slots):
        slot, scene = pipeline.slots[index], None
        near_outage = any(outage.overlaps(slot.at, slot.at + HOUR) for outage in world.outages)
        chance = max(trouble, 0.4) if near_outage else trouble
        if pipeline.good_nights and slot.expected and slot.at > calm_until and rng.random() < chance:
            scene = _tell(month, rng, pipeline, index)
        if scene:
            month.told[scene.name] += not scene.hidden_by_outage  # so each is also told with its pages
            pipeline.has_been_slow |= scene.slow
            # Troubles of one job that are close together may be one incident or two, and only a story can say which.
            calm_until = world.end + DAY if scene.for_good else world.up(scene.last) + 2 * HOUR
        else:
            scene = _all_is_well(world, rng, pipeline, index)
            pipeline.good_nights += bool(scene.runs)
        _keep(month, rng, scene)
        index = scene.index + 1


def _tell(month, rng, pipeline, index):
    """Of the stories that fit, one that has been told least."""
    for story in sorted(stories.BY_SHAPE[pipeline.shape], key=lambda one: (month.told[one.__name__], rng.random())):
        if month.told[story.__name__] >= month.world.size.most_told:
            break
        scene = Scene(month.world, rng, pipeline, index, story.__name__)
        try:
            story(scene)
            scene.settle()
        except DoesNotFit:
            continue
        return scene
    return None


def _all_is_well(world, rng, pipeline, index):
    scene = Scene(world, rng, pipeline, index, "all_is_well")
    holiday = world.holidays.get(scene.job.owner)
    on_holiday = holiday and holiday.since < scene.slot.at < holiday.until - OVERDUE - MINUTE
    if not on_holiday and (scene.slot.expected or (index % 2 and scene.chance())):
        scene.usual(start_late=10 * MINUTE if scene.chance(0.02) and pipeline.shape != "family" else 0)
    return scene


def _keep(month, rng, scene):
    """Some events come twice: at once, or when a spool is sent hours later."""
    for number, event in enumerate(scene.events):
        event.fields["event_id"] = f"{scene.job.name}-{scene.first}-{number}"
        month.events.append(event)
        if rng.random() < (0.02 if scene.name == "all_is_well" else 0.1):
            later = (month.world.up(event.arrives) // HOUR + rng.choice([3, 7, 26])) * HOUR + 1
            month.events.append(event._replace(arrives=rng.choice([event.arrives, later])))
    month.scenes.append(scene)
    month.pauses += scene.pauses
    month.pages += scene.pages
