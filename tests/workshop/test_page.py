"""The workshop's views, in a real browser."""

import re
import subprocess
import sys

import pytest
from browser_rig import Bystander, button, listening, reaches, result, tab
from playwright.sync_api import expect

LOOP = """tools.offer('desk/look')
local chat = messages.new():user(%s)
models.loop(chat)
store.write(%s, chat[#chat].content)
return chat[#chat].content"""
ARM = "### Arm\n```lua\n%s\n```\n"


def calls_are(page, *states):
    calls = page.locator("details[data-state]")
    expect(calls).to_have_count(len(states))
    for place, state in enumerate(states):
        expect(calls.nth(place)).to_have_attribute("data-state", state)


def item(page, name):
    return page.get_by_role("treeitem", name=re.compile(f"^{name}"))


def inspector(page):
    return page.get_by_role("region", name="Inspector")


def test_a_run_goes_from_the_form_to_its_result(page, shop):
    front = "plugins: [desk]\nargs: {count: {type: integer}}\ninput: {path: in.txt, description: Notes}"
    shop.save("whole", LOOP % ("store.read('in.txt') .. argv.count", "'out.md'"), front)
    replies = shop.script("orders: 4")
    page.get_by_role("navigation", name="Workshop").get_by_role("link", name="whole.md").click()
    page.get_by_label("count").fill("four")
    page.get_by_label("in.txt").fill("orders: ")
    button(page, "Run").click()
    expect(page.get_by_role("form")).to_contain_text("Enter a whole number.")
    page.get_by_label("count").fill("4")
    button(page, "Run").click()

    replies.say("Let me **look**")
    expect(page.get_by_role("strong").get_by_text("look", exact=True)).to_be_visible()
    reaches(page, "running")
    replies.call(*[("desk_look", {"key": key}) for key in "abcd"])
    calls_are(page, "running", "running", "running", "waiting")
    shop.release("a", "Shipped on Monday")
    calls_are(page, "done", "running", "running", "running")
    shop.release("b", "!No such order")
    calls_are(page, "done", "failed", "running", "running")
    expect(page.get_by_text("Shipped on Monday", exact=True)).to_be_hidden()
    page.locator("details[data-state=done] summary").click()
    expect(page.get_by_text("Shipped on Monday", exact=True)).to_be_visible()
    shop.release("c", "Packed")
    shop.release("d", "Paid")
    replies.end("- three found\n- one lost")
    expect(result(page).get_by_role("listitem")).to_have_text(["three found", "one lost"])
    reaches(page, "completed")

    tab(page, "Timeline")
    expect(item(page, "tool ")).to_have_count(4)
    first, second = (item(page, "tool ").nth(n).locator(".tl-bar").bounding_box() for n in (0, 1))
    assert first["x"] < second["x"] + second["width"] and second["x"] < first["x"] + first["width"]
    item(page, "round ").last.click()
    for text in ("orders: 4", "Shipped on Monday", "one lost", "700", "$0.002"):
        expect(inspector(page)).to_contain_text(text)
    expect(inspector(page).locator(".highlighted")).to_contain_text("models.loop(chat)")
    tab(page, "Files")
    page.get_by_role("button", name="out.md").click()
    expect(page.get_by_role("region", name="File contents")).to_contain_text("- one lost")


def test_a_stopped_call_shows_as_dropped(page, shop):
    shop.run(page, "drop", "pcall(tools.call, 'desk/look', {key = 'never'})", front="plugins: [desk]")
    calls_are(page, "running")
    button(page, "Stop").click()
    calls_are(page, "dropped")
    reaches(page, "completed")


def test_saving_a_file_updates_the_page_and_keeps_the_form(page, shop):
    shop.save("edited", "return 'one'")
    shop.visit(page, "prompts/edited.md")
    page.get_by_label("prose").fill("half typed")
    shop.save("edited", "return call('### Missing')", rest="## Added\n")
    expect(page.get_by_role("navigation", name="Outline")).to_contain_text("Added")
    expect(page.get_by_role("navigation", name="Findings")).to_contain_text("Missing")
    expect(page.get_by_role("region", name="Source")).to_contain_text("return call(")
    expect(page.get_by_label("prose")).to_have_value("half typed")
    (shop.folder / "edited.md").unlink()
    expect(page.get_by_role("link", name="edited.md")).to_have_count(0)


def test_a_past_run_resumes_and_exports_as_a_case_that_passes(page, shop):
    held = shop.script("held")
    held.say("So far")
    shop.run(page, "past", "return models.infer('paid for') .. ' / ' .. models.infer('held')")
    expect(page.get_by_role("main")).to_contain_text("So far")
    button(page, "Cancel run").click()
    reaches(page, "cancelled")
    shop.script("held").end("resumed")

    page.get_by_role("link", name="Runs", exact=True).click()
    page.get_by_role("row").filter(has_text="past").filter(has_text="cancelled").get_by_role("link").click()
    expect(page.get_by_role("main")).to_contain_text("echo: paid for")
    button(page, "Resume").click()
    expect(result(page)).to_contain_text("echo: paid for / resumed")
    assert shop.model.requests.count("paid for") == 1

    with page.expect_download() as download:
        button(page, "Export case").click()
    case = shop.folder / download.value.suggested_filename
    download.value.save_as(case)
    done = subprocess.run([sys.executable, "-m", "promptlang", "test", case], capture_output=True, text=True)
    assert "1 passed, 0 failed" in done.stdout, done.stdout + done.stderr


def test_hostile_text_stays_text_in_every_view(page, shop):
    def is_text(where):
        expect(where).to_contain_text("<img data-hostile")
        expect(page.locator("[data-hostile], main img, main script, [href^='javascript:' i]")).to_have_count(
            0
        )

    with listening(Bystander) as remote:
        tag = f"<img data-hostile src={remote.url}/tag>"
        text = f"{tag}<script data-hostile src={remote.url}/script></script>\n\n"
        text += f"![picture]({remote.url}/markdown) [link](javascript:document.write(1))"
        main = f"""local text = [==[{text}]==]
            log(text)
            input.ask(text)
            tools.offer('desk/look')
            models.loop(messages.new():user(text))
            store.write('<img data-hostile>', text)
            if argv.fail then error(text) end
            if argv.lost then call('### <img data-hostile>') end
            return text"""
        (shop.folder / "<img data-hostile>.md").write_text(
            f"---\nname: hostile\ndescription: {tag}\npromptlang: 0\nplugins: [user-input, desk]\nargs:\n"
            f"  fail: {{type: string, optional: true, description: {tag}}}\n"
            "  lost: {type: string, optional: true}\n"
            f"---\n# Title\n\n## `{tag}`\n```lua\n{main}\n```\n"
        )
        shop.release("hostile", text)
        view = page.get_by_role("main")
        is_text(view)
        is_text(page.get_by_role("navigation", name="Workshop"))

        for fail, outcome in (("", "Result"), ("yes", "Error")):
            replies = shop.script(text)
            page.get_by_role("navigation", name="Workshop").get_by_role("link", name="data-hostile").click()
            is_text(page.get_by_role("form"))
            is_text(page.get_by_role("region", name="Source"))
            is_text(page.get_by_role("navigation", name="Outline"))
            is_text(page.get_by_role("navigation", name="Findings"))
            page.get_by_label("fail").fill(fail)
            button(page, "Run").click()
            is_text(page.locator("[data-question]"))
            is_text(page.locator(".log-line"))
            page.get_by_role("textbox", name="Answer").fill(text)
            button(page, "Send").click()
            replies.say(text)
            is_text(page.locator("[data-round=running] .markdown"))
            replies.call(("desk_look", {"key": "hostile", "note": text}))
            replies.end(text)
            is_text(page.get_by_role("region", name=outcome))

        for call in page.locator("details[data-state]").all():
            call.locator("summary").click()
            is_text(call.locator(".call-output"))
        tab(page, "Timeline")
        is_text(item(page, "section "))
        for name, title in (("round ", "Request as JSON"), ("tool desk", "Request")):
            item(page, name).last.click()
            expect(inspector(page).get_by_text(title, exact=True)).to_be_visible()
            is_text(inspector(page))
        tab(page, "Files")
        is_text(page.get_by_role("list", name="Files in the store"))
        is_text(page.get_by_role("region", name="File contents"))
        shop.visit(page, "packages")
        is_text(page.locator(".package").filter(has_text="desk/look"))
        assert remote.requests == []


def test_a_run_of_5000_arms_keeps_the_page_small_and_answering(page, shop):
    main = """local numbers = {}
        for n = 1, 5000 do numbers[n] = n end
        local arms = tasks.fanout('### Arm', numbers)
        return #arms .. ' arms, ' .. input.ask('Still there?')"""
    shop.release("wide", "found")
    arm = ARM % "return tools.call('desk/look', {key = 'wide', note = 'arm ' .. item})"
    shop.run(page, "wide", main, front="plugins: [user-input, desk]", rest=arm)
    tab(page, "Timeline")
    expect(page.locator("[data-question]")).to_contain_text("Still there?", timeout=120_000)
    page.get_by_role("tree").press("End")
    expect(item(page, "task Arm").last).to_have_attribute("aria-posinset", "5000")
    tab(page, "Conversation")
    expect(page.get_by_role("region", name="Messages")).to_contain_text("arm 5000")
    assert page.locator("*").count() < 3000
    page.get_by_role("textbox", name="Answer").fill("yes")
    button(page, "Send").click()
    expect(result(page)).to_contain_text("5000 arms, yes")


def test_the_keyboard_alone_runs_answers_and_inspects(page, shop):
    def reach(target, key="Tab"):
        expect(target).to_be_visible()
        for _ in range(60):
            if target.evaluate("(element) => element === document.activeElement"):
                return
            page.keyboard.press(key)
        pytest.fail(f"{key} never reaches {target}")

    shop.save("keys", "return models.infer(args .. input.ask('Who?'))", "plugins: [user-input]")
    reach(page.get_by_role("navigation", name="Workshop").get_by_role("link", name="keys.md"))
    page.keyboard.press("Enter")
    reach(page.get_by_label("prose"))
    page.keyboard.type("Hello ")
    reach(button(page, "Run"))
    expect(button(page, "Run")).not_to_have_css("outline-style", "none")
    page.keyboard.press("Enter")
    expect(page.locator("[data-question]")).to_contain_text("Who?")
    reach(page.get_by_role("textbox", name="Answer"))
    page.keyboard.type("Ada\n")
    expect(result(page)).to_contain_text(re.compile("echo: .*Hello .*Ada"))
    reach(page.get_by_role("tab", name="Conversation"), "Shift+Tab")
    page.keyboard.press("ArrowRight")
    reach(page.get_by_role("tree"))
    expect(item(page, "round ")).to_be_visible()
    page.keyboard.press("End")
    expect(inspector(page)).to_contain_text("Model round")


def luminance(colour):
    """As WCAG defines it."""
    parts = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
    red, green, blue = (
        part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in parts
    )
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_page_follows_the_colour_scheme_and_stays_legible(page, scheme):
    page.emulate_media(color_scheme=scheme)
    paper = luminance(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert (paper > 0.5) == (scheme == "light")
    for selector in ("h1", ".page-header p", "nav a[aria-current]"):
        ink = luminance(page.locator(selector).evaluate("(element) => getComputedStyle(element).color"))
        assert (max(ink, paper) + 0.05) / (min(ink, paper) + 0.05) >= 4.5, selector
