"""Why a reloaded page can say "model not found". The notebook here holds one plain slider, and none of our code.

After a reload, each output waits for its widget in `ManagerBase.get_model`, which is in ipywidgets'
packages/base-manager/src/manager-base.ts. That looks every 100 ms until `Date.now()` is 2 s later, and does not look
again after its last sleep. If the widgets are restored earlier, it finds them. If they are restored later, the output
is drawn then. But if they are restored during that last sleep, the output shows the error and stays so.

`Notebook.reload` stops the page's clock so that there is no last sleep. Once this test fails, it need not.
"""

from playwright.sync_api import expect

# Lets the two seconds run out just as the kernel's answer arrives.
ANSWER_AT_THE_LAST_MOMENT = """
window.WebSocket = class extends WebSocket {
  constructor(...given) {
    super(...given);
    this.addEventListener("message", ({ data }) => {
      const text = typeof data === "string" ? data : new TextDecoder().decode(data);
      if (text.includes('"update_states"')) window.startClock(2000);
    });
  }
};"""


def test_ipywidgets_alone_misses_a_widget_that_is_restored_at_the_last_moment(notebook):
    nb = notebook("race", ["import ipywidgets\nslider = ipywidgets.IntSlider(7)", "slider"])
    expect(nb.output(1).locator(".widget-readout")).to_have_text("7")
    nb.page.add_init_script(ANSWER_AT_THE_LAST_MOMENT)
    nb.save_and_reload()
    expect(nb.output(1)).to_contain_text("model not found")

    # The widget was restored all the same, so a cell that only names it shows it.
    nb.page.evaluate("window.jupyterapp.shell.currentWidget.content.activeCellIndex = 2")
    nb.command("notebook:run-cell")
    expect(nb.output(1).locator(".widget-readout")).to_have_text("7")
    nb.close()
