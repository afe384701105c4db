seen = []


class Report:
    @classmethod
    def on_class(cls, rows):
        seen.append(list(rows))

    def on_instance(self, rows):
        seen.append(list(rows))


async def coroutine(rows):
    seen.append(list(rows))
