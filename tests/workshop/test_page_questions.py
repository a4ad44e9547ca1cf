"""Questions to the operator, Stop and Cancel, in a real browser."""

from browser_rig import button, reaches, result
from playwright.sync_api import expect

ASKING = "plugins: [user-input, desk]"
ASK = "### Ask\n```lua\nlocal ok, answer = pcall(input.ask, item)\nreturn ok and answer or 'skipped'\n```\n"
THREE = "return table.concat(tasks.fanout('### Ask', {'First?', 'Second?', 'Third?'}), '+')"
FIRST_UPDATE = """() => new Promise((resolve) => {
    const events = new EventSource(`/api${location.hash.slice(1)}/events`);
    events.addEventListener("update", ({ data }) => { events.close(); resolve(data); });
})"""


def are_open(page, *questions):
    """These are the open questions, in order, and the first is offered."""
    expect(page.locator("[data-question]")).to_have_count(len(questions))
    expect(page.locator("[data-question]")).to_contain_text(list(questions))
    offered = page.locator("[data-question][aria-current]")
    expect(offered).to_have_count(1)
    expect(offered).to_contain_text(questions[0])
    expect(button(page, "Send")).to_be_visible()
    expect(button(page, "Stop")).to_be_hidden()


def box(page):
    return page.get_by_role("textbox", name="Answer")


def answer(page, text):
    box(page).fill(text)
    button(page, "Send").click()


def returns(page, text):
    reaches(page, "completed")
    expect(result(page)).to_contain_text(text)
    expect(page.locator("[data-question]")).to_have_count(0)


def test_answering_or_skipping_the_oldest_moves_on_to_the_next(page, shop):
    shop.run(page, "order", THREE, front=ASKING, rest=ASK)
    are_open(page, "First?", "Second?", "Third?")
    answer(page, "one")
    are_open(page, "Second?", "Third?")
    expect(box(page)).to_have_value("")
    button(page, "Skip question").click()
    are_open(page, "Third?")
    answer(page, "three")
    returns(page, "one+skipped+three")


def test_cancelling_a_newer_question_leaves_the_oldest_and_its_draft(page, shop):
    main = """
        local old, new = tasks.spawn('### Ask', {item = 'Old?'}), tasks.spawn('### Ask', {item = 'New?'})
        tools.call('desk/look', {key = 'newer'})
        tasks.cancel(new)
        return 'got ' .. tasks.join({old})[1].result"""
    shop.run(page, "newer", main, front=ASKING, rest=ASK)
    are_open(page, "Old?", "New?")
    box(page).fill("a draft")
    shop.release("newer", "go")
    are_open(page, "Old?")
    button(page, "Send").click()
    returns(page, "got a draft")


def test_skipping_a_newer_question_leaves_the_oldest(page, shop):
    shop.run(page, "skip", THREE, front=ASKING, rest=ASK)
    are_open(page, "First?", "Second?", "Third?")
    button(page.locator("[data-question]").nth(1), "Skip").click()
    are_open(page, "First?", "Third?")
    answer(page, "one")
    are_open(page, "Third?")
    answer(page, "three")
    returns(page, "one+skipped+three")


def test_send_stays_when_a_sibling_call_lands(page, shop):
    replies = shop.script("sibling")
    replies.call(("user-input_ask", {"question": "Which?"}), ("desk_look", {"key": "sibling"}))
    main = """tools.offer({'user-input/ask', 'desk/look'})
        models.loop(messages.new():user('sibling'))
        return 'over' """
    shop.run(page, "sibling", main, front=ASKING)
    are_open(page, "Which?")
    shop.release("sibling", "found")
    expect(page.locator("details[data-state=done]")).to_have_count(1)
    are_open(page, "Which?")
    answer(page, "that one")
    expect(button(page, "Stop")).to_be_visible()
    expect(button(page, "Send")).to_be_hidden()
    replies.end("All done.")
    returns(page, "over")


def test_questions_come_back_in_order_after_a_reload(page, shop):
    shop.run(page, "reload", THREE, front=ASKING, rest=ASK)
    are_open(page, "First?", "Second?", "Third?")
    answer(page, "one")
    are_open(page, "Second?", "Third?")
    page.reload()
    are_open(page, "Second?", "Third?")
    answer(page, "two")
    are_open(page, "Third?")
    answer(page, "three")
    returns(page, "one+two+three")


def test_questions_come_back_in_order_after_a_lost_connection(page, shop):
    shop.run(page, "reconnect", THREE, front=ASKING, rest=ASK)
    are_open(page, "First?", "Second?", "Third?")
    other = page.context.new_page()
    other.goto(page.url)
    # Until the route is removed, each of this tab's connections gets the run as it is now, and then breaks.
    then = page.evaluate(FIRST_UPDATE)
    stream = f"retry: 50\nevent: update\ndata: {then}\n\n"
    page.route(
        "**/api/runs/*/events", lambda route: route.fulfill(content_type="text/event-stream", body=stream)
    )
    page.reload()
    are_open(other, "First?", "Second?", "Third?")
    answer(other, "one")
    are_open(other, "Second?", "Third?")
    are_open(page, "First?", "Second?", "Third?")
    page.unroute_all(behavior="wait")
    are_open(page, "Second?", "Third?")
    button(page, "Cancel run").click()
    reaches(page, "cancelled")
    expect(page.locator("[data-question]")).to_have_count(0)


def test_an_answer_in_one_tab_closes_the_question_in_the_other(page, shop):
    shop.run(page, "tabs", THREE, front=ASKING, rest=ASK)
    other = page.context.new_page()
    other.goto(page.url)
    are_open(other, "First?", "Second?", "Third?")
    answer(page, "here")
    are_open(other, "Second?", "Third?")
    answer(other, "there")
    are_open(page, "Third?")
    answer(page, "here again")
    returns(other, "here+there+here again")


def test_stop_drops_the_round_and_a_prompt_that_catches_it_goes_on(page, shop):
    shop.script("ramble").say("On and on")
    main = "local _, problem = pcall(models.infer, 'ramble') return models.infer('after ' .. problem.kind)"
    shop.run(page, "stop", main)
    expect(page.get_by_role("main")).to_contain_text("On and on")
    button(page, "Stop").click()
    returns(page, "echo: after cancelled")


def test_cancel_ends_the_run_whatever_the_prompt_catches(page, shop):
    shop.script("drone").say("On and on")
    shop.run(page, "cancel", "pcall(models.infer, 'drone') return models.infer('too late')")
    expect(page.get_by_role("main")).to_contain_text("On and on")
    button(page, "Cancel run").click()
    reaches(page, "cancelled")
    expect(button(page, "Stop")).to_be_hidden()
    assert "too late" not in shop.model.requests
